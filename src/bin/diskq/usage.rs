//! Makes clap's usage errors safe to show. They quote arguments, which may hold anything.

use clap::error::{ContextKind, ContextValue};

use crate::text::escape;

const MAX_QUOTE_CHARS: usize = 200;

/// Escapes and shortens each argument that `error` quotes.
pub fn escape_quotes(mut error: clap::Error) -> clap::Error {
    let shown = |text: &str| escape::shortened(text, MAX_QUOTE_CHARS);
    // The usage has several lines, and none of the user's text.
    let context = error.context().filter(|(kind, _)| *kind != ContextKind::Usage);
    let context: Vec<_> = context.map(|(kind, value)| (kind, value.clone())).collect();
    for (kind, value) in context {
        let value = match value {
            ContextValue::String(text) => ContextValue::String(shown(&text)),
            ContextValue::StyledStrs(tips) => ContextValue::StyledStrs(
                tips.iter().map(|tip| shown(&tip.to_string()).into()).collect(),
            ),
            value => value,
        };
        error.insert(kind, value);
    }
    error
}

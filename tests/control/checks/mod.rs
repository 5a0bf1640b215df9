//! What must hold for any input. The fuzz targets include these files too.

#[cfg(all(feature = "control", feature = "sim"))]
pub mod conversation;
pub mod record;

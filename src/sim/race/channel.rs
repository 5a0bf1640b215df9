//! A getter that reads from buffered channels, and drops each after a few messages.
//!
//! The scheduler cannot see a thread that blocks inside a channel. So the receiver uses only
//! `try_recv`, and the buffer is too large to fill.

use std::slice;

use crossbeam_channel::TryRecvError;

use super::Event;
use super::user::User;
use crate::Consumer;

const CAPACITY: usize = 1 << 10;

impl User {
    pub fn run_receiver(&mut self, index: usize, consumer: &Consumer) -> Option<()> {
        while !self.life.is_stopping() {
            self.use_channel(index, consumer)?;
            self.pause_now_and_then(2);
        }
        Some(())
    }

    fn use_channel(&mut self, index: usize, consumer: &Consumer) -> Option<()> {
        let life = self.life.clone();
        let began = life.model()?.begin_channel(index, CAPACITY);
        let channel = consumer.read_chan_buffered(CAPACITY);
        let (mut has_ended, mut last_new_id) = (false, None);
        for _ in 0..self.rng.u8(..12) {
            match channel.try_recv() {
                Ok(Ok(delivery)) => {
                    let mut model = life.model()?;
                    let handouts = model.receive(index, began, slice::from_ref(&delivery));
                    if delivery.attempts() == 1 && model.is_in_order(index, began) {
                        let previous = last_new_id.replace(delivery.id());
                        assert!(previous < last_new_id, "P1: a channel is out of order");
                    }
                    drop(model);
                    self.settle_somehow(index, handouts[0], delivery)?;
                }
                Ok(Err(error)) => life.model()?.fail_get(index, began, &error),
                Err(TryRecvError::Empty) => self.pause(),
                Err(TryRecvError::Disconnected) => {
                    life.model()?.fail_get(index, began, &crate::Error::Closed);
                    has_ended = true;
                    break;
                }
            }
        }
        life.model()?.count(Event::DroppedChannel, u64::from(!channel.is_empty()));
        life.model()?.begin_dropping_channel(index);
        drop(channel);
        life.model()?.end_dropping_channel(index, began);
        (!has_ended).then_some(())
    }
}

//! A lock-free queue with many producers and one consumer, whose values stay in their slots.
//!
//! ```text
//!   released or owned by a SlotBox | waiting | free
//!   index ->                       ^ head    ^ tail
//! ```
//!
//! A [`Producer`] reserves the slot at `tail` and fills it. The [`Consumer`] claims the slot at
//! `head` and returns it as a [`SlotBox`], which any thread can own, use and drop without moving
//! the value. No thread waits for another: the consumer skips a slot whose producer is descheduled,
//! and returns it later.
//!
//! Indices are 64 bits wide and never wrap: one value a nanosecond would take three centuries.
//!
//! **Why a slot pointer stays valid.** A segment starts with one reference for each slot and one
//! for the consumer, and is recycled by whoever releases the last. A slot's reference passes from
//! its producer to its `SlotBox`. The only other access is by a producer that moves the tail to the
//! next segment, and the consumer keeps its references while `reader_count` shows such a producer.
#![allow(unsafe_code)]

mod consumer;
mod free_list;
#[cfg(all(test, tickpool_loom))]
mod models;
mod prefetch;
mod producer;
mod segment;
mod slot_box;

pub(crate) use consumer::{Consumer, new_queue};
pub(crate) use prefetch::prefetch_for_write;
pub(crate) use producer::Producer;
pub(crate) use slot_box::{SlotBox, SlotReleaser};

//! Bloom filters.

use std::time::Duration;

use crate::client::Selection;
use crate::wire::{name_word, option, read_ack, read_json, read_number};
use crate::{Batch, Client, Result};

/// The shape of a new filter.
#[derive(Clone, Copy, Debug, Default)]
pub struct BloomOptions {
    /// How many items fit before it first grows.
    pub capacity: Option<u64>,
    /// The share of absent items that may be reported present.
    pub error_rate: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BloomAction {
    Add,
    Check,
    Delete,
}

impl Client {
    /// Chooses the filter for later calls; it starts as `default`. If it is refused, calls fail
    /// until another is accepted.
    pub fn use_filter(&mut self, name: &str, options: BloomOptions) -> Result<()> {
        let (capacity, error) = (option("capacity", options.capacity), option("error", options.error_rate));
        self.select(
            Selection::Filter,
            name_word(name).map(|name| format!("BLOOM_USE {name}{capacity}{error}")),
        )
    }

    /// True if the item is new, false if it was probably seen. It is counted either way.
    pub fn bloom_add(&mut self, item: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.bloom_all(BloomAction::Add, [item]).into_result()?[0])
    }

    /// True if the item is probably present, false if it is certainly absent.
    pub fn bloom_check(&mut self, item: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.bloom_all(BloomAction::Check, [item]).into_result()?[0])
    }

    /// Undoes one add. False if the item was absent.
    pub fn bloom_delete(&mut self, item: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.bloom_all(BloomAction::Delete, [item]).into_result()?[0])
    }

    /// Adds, checks or deletes any number of items in one pipeline. An item is any bytes but a line break.
    pub fn bloom_all(
        &mut self,
        action: BloomAction,
        items: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Batch<bool> {
        let start = match action {
            BloomAction::Add => "BLOOM_ADD ",
            BloomAction::Check => "BLOOM_CHECK ",
            BloomAction::Delete => "BLOOM_DELETE ",
        };
        self.pipeline(
            Duration::ZERO,
            items,
            |connection, item| connection.send_with_tail(start, item.as_ref()),
            |connection| Ok(read_number(connection)? == 1),
        )
    }

    pub fn bloom_info(&mut self) -> Result<serde_json::Value> {
        self.ask("BLOOM_INFO", read_json)
    }

    /// Deletes the whole filter.
    pub fn drop_filter(&mut self) -> Result<()> {
        self.ask("BLOOM_DROP", read_ack)
    }
}

//! Looking at topics.

use std::rc::Rc;

use serde::Serialize;

use super::exchange::Exchange;
use crate::Context;
use crate::access::{Right, SEARCHED_NAMES};

#[derive(Debug, Serialize)]
pub struct TopicInfo {
    pub subscribers: usize,
    /// This node's calls that have no reply yet.
    pub calls: usize,
}

/// The first topics that the connection may read, in alphabetical order.
pub fn topics(context: &mut Context<'_>, most: usize) -> Vec<(String, TopicInfo)> {
    let all = &context.memory::<Exchange>().topic_by_name;
    let searched: Vec<_> =
        all.iter().take(SEARCHED_NAMES).map(|(name, &topic)| (Rc::clone(name), topic)).collect();
    let readable: Vec<_> = searched
        .iter()
        .filter(|(name, _)| {
            context.store.tokens.allows(context.peer.identity.as_deref(), Right::Read, Some(name))
        })
        .take(most)
        .collect();
    let topics = &context.memory::<Exchange>().topics;
    let info =
        |topic: usize| TopicInfo { subscribers: topics[topic].seats.len(), calls: topics[topic].calls };
    readable.into_iter().map(|(name, topic)| (name.to_string(), info(*topic))).collect()
}

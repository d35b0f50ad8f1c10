//! `/cluster`: the members, and removing one.

use std::time::Duration;

use super::{Outcome, Request};
use crate::access::Right;
use crate::host::Cluster;
use crate::units::quoted;
use crate::{Code, Context, Result};

const REMOVAL_TIME: Duration = Duration::from_secs(10);

pub fn show(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    context.pin_to_node();
    context.require(Right::Read, "")?;
    let cluster = cluster(context)?.clone();
    request.reply.json(context, &cluster)
}

pub fn remove(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    context.require(Right::Admin, "")?;
    cluster(context)?;
    context.consult()?;
    let (typed, has_asked) = (request.segment(1), std::mem::replace(&mut context.progress()[0], 1) == 1);
    let cluster = cluster(context)?;
    match cluster.members.iter().map(|member| member.id).find(|id| *typed == *id.to_string().as_bytes()) {
        None if has_asked => return request.reply.success(context),
        None => {
            let fault = format!("there is no node {}; GET /cluster lists them", quoted(&typed));
            return Err(Code::NOT_FOUND.because(fault));
        }
        Some(_) if has_asked => {}
        Some(id) => {
            let staying = || cluster.members.iter().filter(|member| member.voter && member.id != id);
            if 2 * staying().filter(|member| member.connected).count() <= staying().count() {
                return Err(
                    Code::UNAVAILABLE.because("no majority would be left; add or start another node first")
                );
            }
            cluster.removals.insert(id);
        }
    }
    let step = context.wait_past_input(Cluster::key(), REMOVAL_TIME);
    step.map(Some)
        .ok_or_else(|| Code::UNAVAILABLE.because("the node has not been removed yet; see GET /cluster"))
}

fn cluster<'a>(context: &'a mut Context<'_>) -> Result<&'a mut Cluster> {
    let alone = || Code::NOT_FOUND.because("this server is not in a cluster; start it with --cluster-port");
    context.store.cluster.as_mut().ok_or_else(alone)
}

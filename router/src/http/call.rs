//! The hand-off's route: `POST /call/TOPIC`.

use super::reply::{GATEWAY_TIMEOUT, OK, TEXT};
use super::{Outcome, Request};
use crate::handoff::{self, Call};
use crate::{Code, Context, Name};

pub fn call(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let topic = request.segment(1);
    let call = Call::new(Name::new(&topic)?, request.body()?).with_options(&mut request.options)?;
    request.options.finish("timeout and no_wait")?;
    let outcome =
        handoff::call(context, &call, |context, body| request.reply.send(context, OK, TEXT, body).map(drop));
    outcome.map_err(|refusal| match refusal.code {
        Code::TIMEOUT => GATEWAY_TIMEOUT.because(refusal.message),
        _ => refusal,
    })
}

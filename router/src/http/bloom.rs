//! The routes under `/bloom`.

use std::borrow::Cow;

use super::reply::{OK, TEXT};
use super::{Outcome, Request, malformed};
use crate::{Context, Name, Result, filters};

pub fn post(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let item = item(request)?.ok_or_else(|| malformed("this needs /bloom/NAME/ITEM or ?item=..."))?;
    answer(filters::add, &item, request, context)
}

pub fn get(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    if let Some(item) = item(request)? {
        return answer(filters::check, &item, request, context);
    }
    let info = filters::info(context, &Name::new(&request.segment(1))?)?;
    request.reply.json(context, &info)
}

pub fn delete(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    if let Some(item) = item(request)? {
        return answer(filters::delete, &item, request, context);
    }
    filters::remove(context, &Name::new(&request.segment(1))?)?;
    request.reply.success(context)
}

pub fn put(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    refuse_body(request)?;
    filters::create(context, &Name::new(&request.segment(1))?, &mut request.options)?;
    request.reply.success(context)
}

/// `None` if the request is about the whole filter.
fn item<'a>(request: &mut Request<'a>) -> Result<Option<Cow<'a, [u8]>>> {
    refuse_body(request)?;
    let in_path = super::request::segments(request.head.path).nth(2).map(|_| request.segment(2));
    let in_query = request.options.bytes("item")?;
    request.options.finish("item")?;
    match (in_path, in_query) {
        (Some(_), Some(_)) => Err(malformed("give the item in the path or in the query, not both")),
        (Some(item), _) | (_, Some(item)) if item.is_empty() => Err(malformed("the item is empty")),
        (in_path, in_query) => Ok(in_path.or(in_query)),
    }
}

/// Were it ignored, a `DELETE` with its item in the body would drop the whole filter.
fn refuse_body(request: &Request<'_>) -> Result<()> {
    if request.body.is_empty() {
        Ok(())
    } else {
        Err(malformed("items and options go in the URL, not in a body"))
    }
}

fn answer(
    rule: impl Fn(&mut Context<'_>, &Name<'_>, &[u8]) -> Result<bool>,
    item: &[u8],
    request: &Request<'_>,
    context: &mut Context<'_>,
) -> Outcome {
    let yes = rule(context, &Name::new(&request.segment(1))?, item)?;
    request.reply.send(context, OK, TEXT, if yes { b"1" } else { b"0" })
}

//! Measurements through the client crate, on one connection, `batch` messages at a time.

use std::thread;
use std::time::{Duration, Instant};

use hopperq_client::{BloomAction, Client, PushOptions};

use crate::programs::{check_stored, new_body};
use crate::protocols::Work;
use crate::report::Figure;
use crate::servers::Server;
use crate::trials::{shape, stock};
use crate::{Result, bodies};

const LEASE: Duration = Duration::from_secs(30);

pub fn push_rate(server: &mut Server, batch: usize) -> Result<Figure> {
    let mut client = Client::connect(&server.address.to_string())?;
    let started = Instant::now();
    let mut count = 0;
    while started.elapsed() < server.duration {
        let bodies = (0..batch).map(|_| new_body(server));
        count += client.push_all(bodies, &PushOptions::default()).into_result()?.len() as u64;
    }
    let figure = Figure::from(count as f64 / started.elapsed().as_secs_f64());
    check_stored(server, count).map(|()| figure)
}

pub fn lease_rate(server: &mut Server, batch: usize) -> Result<Figure> {
    let stored = stock(server, Work::Push, shape(1, batch))?;
    let mut client = Client::connect(&server.address.to_string())?;
    let started = Instant::now();
    let mut count = 0;
    while count < stored && started.elapsed() < server.duration {
        let messages = client.take_up_to(batch, Duration::ZERO, LEASE)?;
        for message in &messages {
            server.ledger.take(bodies::verify(&message.body).ok_or("a body was damaged")?)?;
        }
        client.done_all(messages.iter().map(|message| message.receipt.as_str())).into_result()?;
        count += messages.len() as u64;
    }
    let figure = Figure::from(count as f64 / started.elapsed().as_secs_f64());
    server.console()?.expect_length(stored - count).map(|()| figure)
}

pub fn bloom_rate(server: &mut Server) -> Result<Figure> {
    let mut client = Client::connect(&server.address.to_string())?;
    let (started, mut count) = (Instant::now(), 0);
    while started.elapsed() < server.duration {
        let items = (count..count + 256).map(|number| format!("item:{number}"));
        count += client.bloom_all(BloomAction::Add, items).into_result()?.len();
    }
    let figure = Figure::from(count as f64 / started.elapsed().as_secs_f64());
    if client.bloom_info()?["items"] == count { Ok(figure) } else { Err("adds are missing".into()) }
}

pub fn call_rate(server: &mut Server) -> Result<Figure> {
    let mut client = Client::connect(&server.address.to_string())?;
    let mut subscription = client.subscribe("work", 1)?;
    // It ends with an error when the server does.
    thread::spawn(move || {
        while let Some(job) = subscription.next_job(Duration::MAX)? {
            subscription.reply(&job, &job.body)?;
        }
        Ok::<_, hopperq_client::Error>(())
    });
    let (started, mut count) = (Instant::now(), 0);
    while started.elapsed() < server.duration {
        let body = new_body(server);
        if client.call("work", &body)? != body {
            return Err("a call got another's reply".into());
        }
        count += 1;
    }
    Ok(Figure::from(f64::from(count) / started.elapsed().as_secs_f64()))
}

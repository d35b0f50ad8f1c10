//! Work that blocks on the disk: done on a thread of its own, or on the caller's when that is quicker.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use crate::{NOT_POISONED, lock};

pub trait Task: Send + 'static {
    type Job: Send;
    type Done: Send;

    /// How far its thread gives way to others, as for nice(1).
    const NICENESS: i32 = 0;

    /// Does all the jobs that have piled up, in order.
    fn run(&mut self, jobs: Vec<Self::Job>) -> Self::Done;
}

pub struct Worker<T: Task> {
    shared: Arc<Shared<T>>,
    thread: Option<JoinHandle<()>>,
}

struct Shared<T: Task> {
    task: Mutex<T>,
    mailbox: Mutex<Mailbox<T>>,
    stirred: Condvar,
}

struct Mailbox<T: Task> {
    jobs: Vec<T::Job>,
    done: VecDeque<T::Done>,
    asleep: bool,
    closing: bool,
}

impl<T: Task> Worker<T> {
    pub fn new(task: T) -> Self {
        let mailbox = Mailbox { jobs: Vec::new(), done: VecDeque::new(), asleep: false, closing: false };
        let shared = Shared { task: Mutex::new(task), mailbox: Mutex::new(mailbox), stirred: Condvar::new() };
        Worker { shared: Arc::new(shared), thread: None }
    }

    /// Starts the thread, which calls `notify` whenever something is done.
    pub fn spawn(&mut self, name: &str, notify: impl Fn() + Send + 'static) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            // On Linux this is for the calling thread alone. A sandbox that forbids it costs only latency.
            _ = rustix::process::nice(T::NICENESS);
            while shared.await_jobs() {
                shared.run();
                notify();
            }
        });
        self.thread = Some(thread.map_err(crate::no_thread)?);
        Ok(())
    }

    /// Queues a job. Follow with [`Worker::stir`] or [`Worker::run_here`].
    pub fn submit(&self, job: T::Job) {
        lock(&self.shared.mailbox).jobs.push(job);
    }

    pub fn stir(&self) {
        let mut mailbox = lock(&self.shared.mailbox);
        if (mailbox.closing || !mailbox.jobs.is_empty()) && std::mem::take(&mut mailbox.asleep) {
            drop(mailbox);
            self.shared.stirred.notify_one();
        }
    }

    /// Returns once every job so far is done. False if none was left for this thread to do.
    pub fn run_here(&self) -> bool {
        self.shared.run()
    }

    pub fn take_done(&self) -> Option<T::Done> {
        lock(&self.shared.mailbox).done.pop_front()
    }
}

impl<T: Task> Shared<T> {
    /// False once the worker is closing.
    fn await_jobs(&self) -> bool {
        let waiting = self.stirred.wait_while(lock(&self.mailbox), |mailbox| {
            mailbox.asleep = mailbox.jobs.is_empty() && !mailbox.closing;
            mailbox.asleep
        });
        !waiting.expect(NOT_POISONED).closing
    }

    fn run(&self) -> bool {
        let mut task = lock(&self.task);
        let jobs = std::mem::take(&mut lock(&self.mailbox).jobs);
        if jobs.is_empty() {
            return false;
        }
        let done = task.run(jobs);
        lock(&self.mailbox).done.push_back(done);
        true
    }
}

impl<T: Task> Drop for Worker<T> {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            lock(&self.shared.mailbox).closing = true;
            self.stir();
            _ = thread.join();
        }
    }
}

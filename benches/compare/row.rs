//! What a row of the table is: who is measured, how, and against which target.

use std::rc::Rc;

use crate::Result;
use crate::report::Figure;
use crate::servers::{Kind, Server};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    Seconds,
    Bytes,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// A multiple of the best peer's figure: the least for a rate, and the most for a cost.
    Times(f64),
    /// The same, of one peer's figure.
    TimesThatOf(Kind, f64),
    Under(f64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Subject,
    Peer,
    BareLoop,
}

type Trial = Rc<dyn Fn(&mut Server) -> Result<Figure>>;

pub struct Entrant {
    pub label: &'static str,
    pub kind: Kind,
    pub role: Role,
    pub trial: Trial,
}

pub struct Row {
    pub name: String,
    pub about: String,
    pub unit: Unit,
    pub entrants: Vec<Entrant>,
    pub targets: Vec<Target>,
    /// Rows that take long to set up and vary little run one round.
    pub runs_once: bool,
}

impl Row {
    /// A row in which hopperq and the `others` all take the same trial.
    pub fn new(
        name: impl Into<String>,
        about: impl Into<String>,
        others: &[Kind],
        trial: impl Fn(&mut Server) -> Result<Figure> + 'static,
    ) -> Self {
        let trial: Trial = Rc::new(trial);
        let entrant = |&kind: &Kind| {
            let role = match kind {
                Kind::Hopperq => Role::Subject,
                Kind::Bare | Kind::BareFresh => Role::BareLoop,
                _ => Role::Peer,
            };
            Entrant { label: kind.name(), kind, role, trial: trial.clone() }
        };
        let entrants = [Kind::Hopperq].iter().chain(others).map(entrant).collect();
        let (name, about) = (name.into(), about.into());
        Self { name, about, unit: Unit::PerSecond, entrants, targets: Vec::new(), runs_once: false }
    }

    /// Adds hopperq as its own peer, taking another trial.
    pub fn beside(
        mut self,
        label: &'static str,
        trial: impl Fn(&mut Server) -> Result<Figure> + 'static,
    ) -> Self {
        self.entrants.push(Entrant { label, kind: Kind::Hopperq, role: Role::Peer, trial: Rc::new(trial) });
        self
    }

    pub fn targets(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.targets.extend(targets);
        self
    }

    pub fn times(self, ratio: f64) -> Self {
        self.targets([Target::Times(ratio)])
    }

    pub fn under(self, limit: f64) -> Self {
        self.targets([Target::Under(limit)])
    }

    pub fn unit(self, unit: Unit) -> Self {
        Self { unit, ..self }
    }

    pub fn once(self) -> Self {
        Self { runs_once: true, ..self }
    }
}

//! What goes wrong.

use waypost_engine::{Command, Input, Token};

use crate::network::End;
use crate::scenario::LEASE_MILLIS;
use crate::world::{Event, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The process dies with the machine's power.
    Crash,
    /// As a crash, timed to strike as a commit decision is answered.
    CrashAtDecision,
    CleanRestart,
    Pause,
    Isolation,
    StalledStore,
    /// A member's commit is held up past its lease, and its successor crashes just after it lands.
    LateCommit,
    FailedCommit,
    UnknownCommit,
    CutConnection,
    HeldConnection,
    ClockStep,
    DiskShortage,
    Deactivation,
    Compaction,
}

const FAULTS: [Fault; 18] = [
    Fault::Crash,
    Fault::CrashAtDecision,
    Fault::CleanRestart,
    Fault::Pause,
    Fault::Isolation,
    Fault::StalledStore,
    Fault::LateCommit,
    Fault::LateCommit,
    Fault::FailedCommit,
    Fault::UnknownCommit,
    Fault::CutConnection,
    Fault::CutConnection,
    Fault::CutConnection,
    Fault::HeldConnection,
    Fault::ClockStep,
    Fault::DiskShortage,
    Fault::Deactivation,
    Fault::Compaction,
];

impl World {
    pub fn strike(&mut self) {
        let (fault, node) = (
            FAULTS[self.random.usize(..FAULTS.len())],
            self.random.usize(..self.nodes.len()),
        );
        let duration = if self.random.u8(..3) == 0 {
            self.random.u64(..5000)
        } else {
            self.random.u64(..400)
        };
        let (until, run) = (self.now + duration, self.nodes[node].run);
        let pipe = self.random.choice(self.open_pipes());
        let destinations = self.stores[self.nodes[node].server]
            .catalogue
            .values()
            .map(|entry| entry.hosted.address.clone());
        let destination = self.random.choice(destinations.collect::<Vec<_>>());
        if self.nodes[node].engine.is_none() {
            return;
        }
        match (fault, pipe, destination) {
            (Fault::Crash, ..) => self.crash(node, duration),
            (Fault::CrashAtDecision, ..) => return self.ambush = Some(duration),
            (Fault::CleanRestart, ..) => self.input(node, run, Input::Stop),
            (Fault::Pause, ..) => self.nodes[node].paused_until = until,
            (Fault::Isolation, ..) => self.nodes[node].isolated_until = until,
            (Fault::StalledStore, ..) => self.nodes[node].store_stalled_until = until,
            (Fault::LateCommit, ..) if self.is_cluster(self.nodes[node].server) => {
                let lands = self.now + 2 * LEASE_MILLIS;
                self.nodes[node].store_stalled_until = lands;
                let is_successor = |other: &usize| {
                    *other != node && self.nodes[*other].server == self.nodes[node].server
                };
                for other in (0..self.nodes.len())
                    .filter(is_successor)
                    .collect::<Vec<_>>()
                {
                    self.schedule(
                        lands + 20,
                        Event::Crash(other, self.nodes[other].run, duration),
                    );
                }
            }
            (Fault::FailedCommit | Fault::UnknownCommit, ..) => {
                self.nodes[node].failing_commit = Some(fault == Fault::UnknownCommit)
            }
            (Fault::CutConnection, Some(id), _) => self.cut(id),
            (Fault::HeldConnection, Some(id), _) => {
                _ = self
                    .pipes
                    .entry(id)
                    .and_modify(|pipe| pipe.held_until = until)
            }
            (Fault::ClockStep, ..) => self.nodes[node].wall_offset = self.random.i64(-3000..3000),
            (Fault::DiskShortage, ..) => {
                self.input(node, run, Input::Shortage(Some("the disk is full".into())));
                self.schedule(
                    until,
                    Event::Input(node, run, Box::new(Input::Shortage(None))),
                );
            }
            (Fault::Deactivation, _, Some(address)) => self.input(
                node,
                run,
                Input::Command {
                    token: Token(0),
                    command: Command::Close(address),
                },
            ),
            (Fault::Compaction, _, Some(address)) => self.input(
                node,
                run,
                Input::Command {
                    token: Token(0),
                    command: Command::Compact(address),
                },
            ),
            _ => return,
        }
        *self.faults.entry(fault).or_default() += 1;
    }

    fn crash(&mut self, node: usize, downtime: u64) {
        self.stores[self.nodes[node].server].lose_power(self.now);
        self.end_process(node, downtime);
    }

    /// The moments between a decision and its last participant are too short to hit by chance.
    pub fn spring_ambush(&mut self, node: usize, run: u64, input: &Input) {
        if matches!(input, Input::Committed(Ok(decisions)) if !decisions.is_empty())
            && self.nodes[node].run == run
            && let Some(downtime) = self.ambush.take()
        {
            let victim = self.random.usize(..self.nodes.len());
            self.nodes[victim].isolated_until = self.now + self.random.u64(..3000);
            let at = self.now + self.random.u64(..4);
            self.schedule(at, Event::Crash(node, run, downtime));
            *self.faults.entry(Fault::CrashAtDecision).or_default() += 1;
        }
    }

    /// What it had in flight is lost with it.
    pub fn crash_and_cut(&mut self, node: usize, run: u64, downtime: u64) {
        if self.nodes[node].run == run && self.nodes[node].engine.is_some() {
            self.open_pipes()
                .into_iter()
                .filter(|id| self.pipes[id].ends.contains(&End::Broker(node, run)))
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| self.cut(id));
            self.crash(node, downtime);
        }
    }
}

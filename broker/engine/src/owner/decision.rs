//! Commit decisions as rows, and the answers to participants who ask for one.

use serde::{Deserialize, Serialize};
use waypost_rows::{DestinationId, Key, Kind, Row};

use crate::context::{Context, Seat};
use crate::protocol::{Answer, Event, FaultKind, TransactionId};
use crate::writer::{CommitNumber, decode, encode};
use crate::{Address, Millis, Token, envelope};

/// Inserted once: by the coordinator to commit, or by the first inquiry to abort.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub transaction: TransactionId,
    pub commit: bool,
    #[serde(deserialize_with = "crate::bounded::growing")]
    pub at: Millis,
    /// Who must hear of a commit before the row may go.
    pub participants: Vec<Address>,
}

impl Decision {
    pub fn key(transaction: TransactionId) -> Key {
        let digest = envelope::digest(&transaction.to_bytes());
        Key::new(DestinationId::SERVER, Kind::DECISION, digest.0, digest.1)
    }

    /// Inserts it unless there is one. The commit's rows then say which stands.
    pub fn propose(&self, cx: &mut Context) -> CommitNumber {
        cx.writer
            .put_once(Self::key(self.transaction), encode(self));
        cx.writer.hurry()
    }

    pub fn standing(transaction: TransactionId, rows: &[Row]) -> Option<Self> {
        let key = Self::key(transaction);
        decode(&rows.iter().find(|row| row.key == key)?.value)
    }
}

#[derive(Default)]
pub(super) struct Inquiries {
    new: Vec<(Seat, Token, TransactionId)>,
    proposed: Vec<(CommitNumber, Seat, Token, TransactionId)>,
}

fn cannot_tell(seat: Seat, token: Token, why: &str, cx: &mut Context) {
    cx.events.push((
        seat,
        Event::Answer(
            token,
            Box::new(Answer::No(FaultKind::Unavailable.because(why))),
        ),
    ));
}

impl Inquiries {
    pub fn ask(
        &mut self,
        seat: Seat,
        token: Token,
        transaction: TransactionId,
        store_id: &str,
        cx: &mut Context,
    ) {
        if store_id == cx.config.store_id {
            self.new.push((seat, token, transaction));
        } else {
            cannot_tell(
                seat,
                token,
                "the transaction was coordinated on another store",
                cx,
            );
        }
    }

    pub fn take_up(&mut self, is_undecided: impl Fn(TransactionId) -> bool, cx: &mut Context) {
        for (seat, token, transaction) in self.new.drain(..) {
            if is_undecided(transaction) {
                cannot_tell(seat, token, "its coordinator is still collecting votes", cx);
            } else {
                let abort = Decision {
                    transaction,
                    commit: false,
                    at: cx.now.wall,
                    participants: Vec::new(),
                };
                self.proposed
                    .push((abort.propose(cx), seat, token, transaction));
            }
        }
    }

    pub fn committed(&mut self, result: &Result<Vec<Row>, String>, cx: &mut Context) {
        let finished = cx.writer.finished();
        for (_, seat, token, transaction) in self
            .proposed
            .extract_if(.., |(commit, ..)| *commit <= finished)
        {
            let answer = match result
                .as_ref()
                .ok()
                .and_then(|rows| Decision::standing(transaction, rows))
            {
                Some(Decision { commit: true, .. }) => Answer::Yes,
                Some(_) => {
                    Answer::No(FaultKind::RolledBack.because("its coordinator did not commit it"))
                }
                None => {
                    Answer::No(FaultKind::Unavailable.because("its coordinator's store has failed"))
                }
            };
            cx.events
                .push((seat, Event::Answer(token, Box::new(answer))));
        }
    }
}

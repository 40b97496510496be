//! Starting commits, and what follows when one fails or the lease runs out.

use waypost_rows::{DestinationId, Row};

use super::Owner;
use super::slot::Stage;
use crate::context::Context;
use crate::protocol::{Closure, TransactionId};
use crate::writer::encode;
use crate::{Effect, Millis};

/// After a failure the store gets this long before destinations are loaded unasked.
const RELOAD_MILLIS: Millis = 100;

impl Owner {
    pub fn start_commit_if_due(&mut self, cx: &mut Context) {
        if cx.writer.deadline().is_none_or(|due| due > cx.now.steady) {
            return;
        }
        self.committing = std::mem::take(&mut self.dirty);
        let mut fences = Vec::with_capacity(self.committing.len());
        for id in &self.committing {
            if let Some(destination) = self
                .slots
                .get_mut(id)
                .and_then(|slot| slot.stage.destination_mut())
            {
                destination.write_changes(cx);
                fences.push((*id, destination.epoch()));
            }
        }
        let mut batch = cx.writer.start();
        let keys = batch.puts.iter().map(|row| &row.key).chain(&batch.deletes);
        debug_assert!(
            keys.map(|key| key.destination)
                .all(|id| id == DestinationId::SERVER || self.committing.contains(&id)),
            "every destination that writes is fenced"
        );
        batch.fences = fences;
        cx.effects.push(Effect::Commit(batch));
    }

    pub fn committed(&mut self, result: &Result<Vec<Row>, String>, cx: &mut Context) {
        let committed = std::mem::take(&mut self.committing);
        match result {
            Ok(_) => self.store_fault = None,
            Err(error) => {
                if self.store_fault.as_ref() != Some(error) {
                    tracing::error!(
                        "a commit failed, so every destination will be read again from the store: {error}"
                    );
                }
                self.store_fault = Some(error.clone());
                self.reset(
                    &format!(
                        "the store of server {} has failed: {error}",
                        cx.config.server
                    ),
                    cx,
                );
            }
        }
        cx.writer.finish();
        self.inquiries.committed(result, cx);
        committed.into_iter().for_each(|id| self.stir(id));
    }

    /// Memory no longer says what the store holds. Promises nothing more, and starts again from the store.
    pub(super) fn reset(&mut self, reason: &str, cx: &mut Context) {
        cx.writer.drop_destination_changes();
        for id in self.ids_where(|slot| !matches!(slot.stage, Stage::Inactive)) {
            let Some(slot) = self.slots.get_mut(&id) else {
                continue;
            };
            slot.wake_at = Some(cx.now.wall + RELOAD_MILLIS);
            if let Stage::Running(destination) = &slot.stage {
                slot.last_report = Some(encode(&destination.report(cx))[..].into());
            }
            cx.effects
                .extend(slot.closers.drain(..).map(|token| Effect::Answer {
                    token,
                    result: Err(reason.into()),
                }));
            self.unload(id, &Closure::Unavailable(reason.into()), cx);
        }
    }

    pub fn set_shortage(&mut self, shortage: Option<String>, cx: &mut Context) {
        if std::mem::replace(&mut cx.shortage, shortage) != cx.shortage {
            self.stir_where(|slot| matches!(slot.stage, Stage::Running(_)));
        }
    }

    pub fn set_lease(&mut self, until: Millis, cx: &mut Context) {
        self.lease_until = Some(until);
        if self.lease_lapsed && cx.now.steady < until {
            self.lease_lapsed = false;
            self.stir_where(|slot| slot.wake_at.is_some() || !slot.commands.is_empty());
        }
    }

    /// Called before anything else is done, because after a pause of any length others may own everything.
    pub fn check_lease(&mut self, cx: &mut Context) {
        if !self.lease_lapsed && self.lease_until.is_some_and(|until| until <= cx.now.steady) {
            self.lease_lapsed = true;
            tracing::warn!(
                "this broker's lease has run out; its destinations wait until it is renewed or another takes them over"
            );
            self.reset(
                &format!(
                    "a broker of server {} cannot renew its lease in the database",
                    cx.config.server
                ),
                cx,
            );
        }
    }

    /// Answers other brokers' inquiries, except about transactions that this one is still deciding.
    pub fn answer_inquiries(
        &mut self,
        is_undecided: impl Fn(TransactionId) -> bool,
        cx: &mut Context,
    ) {
        self.inquiries.take_up(is_undecided, cx);
    }
}

//! Which of its server's destinations this broker runs, and which broker runs the others.
//!
//! Nothing outside this module assumes that a server has one broker.

use std::sync::Arc;

use waypost_engine::{BrokerId, Input};
use waypost_rows::DestinationId;
use waypost_store::{Activation, Entry};

use crate::{Directory, Error};

pub(crate) enum Owner {
    ThisBroker,
}

/// Who runs a bound destination of this server. Asked at the start, at creation, when its settings
/// change, and when a client wants one that the engine does not have.
pub(crate) async fn owner_of(_directory: &Directory, _entry: &Entry) -> Result<Owner, Error> {
    Ok(Owner::ThisBroker)
}

/// Whether another run of this server may be alive. If not, its temporary destinations and client
/// ids have ended with it.
pub(crate) fn may_be_alive(directory: &Directory, _broker: BrokerId) -> bool {
    directory.store.membership().is_some()
}

/// Raises the destinations' epochs, and tells the engine.
pub(crate) async fn activate(directory: Arc<Directory>, destinations: Vec<DestinationId>) {
    let answers = directory.store.activate(&destinations).await;
    let inputs = destinations
        .iter()
        .enumerate()
        .map(|(index, &destination)| {
            let result = match answers.as_ref().map(|answers| &answers[index]) {
                Ok(Activation::Active(epoch)) => Ok(*epoch),
                Ok(Activation::OwnedBy(member)) => Err(format!("broker {member} runs it")),
                Ok(Activation::Missing) => Err("it has been deleted".into()),
                Err(error) => Err(error.to_string()),
            };
            Input::Activated {
                destination,
                result,
            }
        });
    directory.engine.send_all(inputs.collect()).await;
}

//! Which topic each durable subscription is on, so that any broker can unsubscribe it.

use std::collections::HashMap;
use std::sync::Mutex;

use waypost_engine::{Address, SubscriptionName};
use waypost_naming_service::{Condition, Entry as Binding, Name, Operation};

use super::{Directory, locked};
use crate::Error;

/// Those that no other broker of the domain would bind again: on this broker's topics, and made
/// through it in other domains. Changes are queued under this lock, to keep their order.
#[derive(Default)]
pub(super) struct Subscriptions(Mutex<HashMap<SubscriptionName, Address>>);

impl Directory {
    pub(crate) async fn find_subscription(
        &self,
        subscription: &SubscriptionName,
    ) -> Result<Option<Address>, Error> {
        let name = self.subscription_name(subscription)?;
        let own = || locked(&self.subscriptions.0).get(subscription).cloned();
        if self.naming_trouble().is_some()
            && let Some(topic) = own()
        {
            return Ok(Some(topic));
        }
        let binding = match self.look_up_surely(&name).await {
            Ok(binding) => binding,
            Err(_) if own().is_some() => None,
            Err(error) => Some(self.naming.resolve(&name).await.map_err(|_| error)?),
        };
        match binding.and_then(|binding| binding.target) {
            Some(topic) => Ok(Some(Address::parse(&topic.to_string(), &self.config)?.0)),
            None => Ok(own()),
        }
    }

    /// The change is queued by the call, and tried until the naming service has heard it.
    pub(crate) fn bind_subscription(
        &self,
        subscription: SubscriptionName,
        topic: &Address,
        is_owner: bool,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut own = locked(&self.subscriptions.0);
        let queued = self
            .subscription_binding(&subscription, topic, is_owner)
            .map(|(name, entry)| {
                self.binder.insist(Operation::Rebind {
                    name,
                    entry,
                    condition: Condition::Any,
                })
            });
        if is_owner || topic.domain() != self.config.domain {
            own.insert(subscription, topic.clone());
        }
        async move { Ok(queued?.await??) }
    }

    pub(crate) fn unbind_subscription(&self, subscription: &SubscriptionName, topic: &Address) {
        let mut own = locked(&self.subscriptions.0);
        if own.get(subscription) == Some(topic) {
            own.remove(subscription);
        }
        if let (Ok(name), Ok(topic)) = (
            self.subscription_name(subscription),
            topic.to_string().parse(),
        ) {
            drop(self.binder.insist(Operation::Unbind {
                name,
                condition: Condition::Target(topic),
            }));
        }
    }

    pub(super) fn unbind_subscriptions_of(&self, topic: &Address) {
        for subscription in self.disown_subscriptions_of(topic) {
            self.unbind_subscription(&subscription, topic);
        }
    }

    /// For a topic that this broker no longer runs: leaves the names to its new owner.
    pub(crate) fn disown_subscriptions_of(&self, topic: &Address) -> Vec<SubscriptionName> {
        let mut own = locked(&self.subscriptions.0);
        own.extract_if(|_, other| other == topic)
            .map(|(name, _)| name)
            .collect()
    }

    pub(super) fn rebind_subscriptions(&self) {
        for (subscription, topic) in locked(&self.subscriptions.0).iter() {
            let is_owner = topic.domain() == self.config.domain;
            if let Ok((name, entry)) = self.subscription_binding(subscription, topic, is_owner) {
                drop(self.binder.attempt(Operation::Bind { name, entry }));
            }
        }
    }

    fn subscription_binding(
        &self,
        subscription: &SubscriptionName,
        topic: &Address,
        is_owner: bool,
    ) -> Result<(Name, Binding), Error> {
        let mut entry = Binding::subscription(topic.to_string().parse()?);
        entry.server = is_owner.then(|| self.config.server.clone());
        Ok((self.subscription_name(subscription)?, entry))
    }

    fn subscription_name(&self, subscription: &SubscriptionName) -> Result<Name, Error> {
        let SubscriptionName { client_id, name } = subscription;
        Ok(Name::subscription(
            &self.config.domain,
            client_id.as_deref(),
            name,
        )?)
    }
}

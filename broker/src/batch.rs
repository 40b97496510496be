//! Messages that a part of the broker carries from one place to another together.

use waypost_client::{Consumer, Delivery, Message, Prefetch, Producer, Receipt, TransactedSession};

pub(crate) const MAX_MESSAGES: usize = 256;
const MAX_BYTES: usize = 4 << 20;

/// Enough for the next batch to gather while one is carried.
pub(crate) fn prefetch() -> Prefetch {
    Prefetch::messages(2 * MAX_MESSAGES as u32).bytes(MAX_BYTES)
}

/// Deliveries in their order. Those left in it go back to their source without a strike, since a
/// target that is down or full is no fault of theirs.
#[derive(Default)]
pub(crate) struct Batch(pub Vec<Delivery>);

impl Batch {
    /// `first`, and what has arrived behind it.
    pub fn gather(first: Delivery, consumer: &mut Consumer, max_messages: usize) -> Self {
        let mut bytes = first.body_bytes();
        let mut deliveries = vec![first];
        while deliveries.len() < max_messages
            && bytes < MAX_BYTES
            && let Ok(Some(next)) = consumer.receive_prefetched()
        {
            bytes += next.body_bytes();
            deliveries.push(next);
        }
        Self(deliveries)
    }

    /// Sends each message as `prepare` makes it, without waiting for the answers.
    pub async fn send(
        &self,
        producer: &Producer,
        prepare: fn(&Delivery) -> Message,
    ) -> waypost_client::Result<Vec<Receipt>> {
        let mut receipts = Vec::with_capacity(self.0.len());
        for delivery in &self.0 {
            receipts.push(producer.forward(prepare(delivery)).await?);
        }
        Ok(receipts)
    }

    /// Moves every message or none, in one transaction of `session`.
    pub async fn commit(
        &mut self,
        session: &TransactedSession,
        producer: &Producer,
        prepare: fn(&Delivery) -> Message,
    ) -> waypost_client::Result<()> {
        // The acknowledgements come last, because rolling one back is a strike.
        for receipt in self.send(producer, prepare).await? {
            receipt.await?;
        }
        self.0
            .drain(..)
            .for_each(|delivery| drop(delivery.acknowledge()));
        session.commit().await
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.0
            .drain(..)
            .for_each(|delivery| drop(delivery.release()));
    }
}

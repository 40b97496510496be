//! Hearing of changes by long polling.

use std::sync::Arc;
use std::time::Duration;

use super::transport::{Call, Transport};
use crate::name::url_encoded;
use crate::{Changes, Name};

/// Short, because a cut network looks like a quiet one for this long.
const POLL_SECONDS: u64 = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The changes under one name. It does not look through links.
pub struct Watch {
    transport: Arc<Transport>,
    prefix: Name,
    cursor: String,
}

impl Watch {
    pub(super) fn new(transport: Arc<Transport>, prefix: Name) -> Self {
        Self {
            transport,
            prefix,
            cursor: String::new(),
        }
    }

    /// Waits for changes, through any outage. The first answer comes as soon as a service is
    /// reached, and is a reset. Cancelling loses nothing.
    pub async fn next(&mut self) -> Changes {
        loop {
            let path = format!(
                "/v1/watch/{}?wait={POLL_SECONDS}&after={}",
                self.prefix.in_url(),
                url_encoded(&self.cursor)
            );
            let call = Call::get(path).timeout(Duration::from_secs(POLL_SECONDS + 5));
            match self.transport.call::<Changes>(call).await {
                Ok(answer) => {
                    self.cursor.clone_from(&answer.value.cursor);
                    if answer.value.reset || !answer.value.changes.is_empty() {
                        return answer.value;
                    }
                }
                Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
            }
        }
    }
}

//! Who may call a route.

use std::net::Ipv4Addr;

use axum::http::StatusCode;
use waypost_program::http_server::Peer;

use super::call::{Call, Refusal};
use crate::security::{Identity, LoginRefusal, MONITOR, Right, canonical_pattern};

/// Every route names one. Administrators pass them all, and so does a caller without a login where
/// none is required.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Access {
    /// It tells nothing about the domain.
    Anyone,
    /// It concerns only the caller, or works through a connection with the caller's own rights.
    User,
    /// The role `monitor`: figures, and no messages.
    Monitor,
    /// The right `security` on the path's destination.
    Security,
    /// The right `security` on all that the path's pattern matches.
    Grantor,
    Administrator,
}

impl Call {
    /// Learns who is calling, and refuses a caller who may not.
    pub async fn admit(&mut self, access: Access) -> Result<(), Refusal> {
        let (broker, peer) = (self.broker(), self.head.extensions.get::<Peer>());
        let from = peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.address.ip());
        let identity = broker
            .security()
            .identify(&self.head.headers, from, broker.http_url())
            .await;
        let policy = broker.security().policy();
        let user = match identity {
            Err(refusal @ LoginRefusal::Busy) => {
                return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "busy", refusal));
            }
            Err(refusal) => return Err(unauthorized(refusal)),
            Ok(Identity::Anonymous) if access == Access::Anyone || !policy.login_required => {
                return Ok(());
            }
            Ok(Identity::Anonymous) => {
                return Err(unauthorized(
                    "this broker needs a login; give a user and password (jmadmin --user NAME --password-file FILE)",
                ));
            }
            Ok(Identity::Server(user)) => {
                (self.user, self.is_from_broker) = (user, true);
                return Ok(());
            }
            Ok(Identity::User(user)) => user,
        };
        self.user = Some(user.clone());
        let broker = self.broker();
        let (is_allowed, needed) = match access {
            Access::Anyone | Access::User => return Ok(()),
            _ if policy.is_admin(&user) => return Ok(()),
            Access::Administrator => (false, "the role `admin`"),
            Access::Monitor => (policy.has_role(&user, MONITOR), "the role `monitor`"),
            Access::Security => (
                policy.permits(
                    Some(&user),
                    Right::Security,
                    &broker.address(&self.destination())?,
                ),
                "the right `security` on the destination",
            ),
            Access::Grantor => (
                policy.may_grant(&user, &canonical_pattern(broker, self.part("pattern"))?),
                "the right `security` on all that the pattern matches",
            ),
        };
        if is_allowed {
            Ok(())
        } else {
            Err(forbidden(&user, needed))
        }
    }

    /// For the part of a route that reaches beyond what its own rule covers.
    pub fn require_administrator(&self, deed: &str) -> Result<(), Refusal> {
        match &self.user {
            Some(user) if !self.broker().security().policy().is_admin(user) => {
                Err(forbidden(user, &format!("the role `admin` to {deed}")))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn unauthorized(message: impl ToString) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}

fn forbidden(user: &str, needed: &str) -> Refusal {
    Refusal::new(
        StatusCode::FORBIDDEN,
        "forbidden",
        format!("`{user}` needs {needed}; an administrator can give it with `jmadmin role`"),
    )
}

//! Reading requests and wording refusals.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use crate::{ErrorKind, Name, NamingError};

impl IntoResponse for NamingError {
    fn into_response(self) -> Response {
        let status = match self.kind {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyBound
            | ErrorKind::NotEmpty
            | ErrorKind::InUse
            | ErrorKind::NoLease
            | ErrorKind::Mismatch => StatusCode::CONFLICT,
            ErrorKind::InvalidName | ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::CannotProceed if self.is_loop => StatusCode::LOOP_DETECTED,
            ErrorKind::CannotProceed => StatusCode::BAD_GATEWAY,
            ErrorKind::Denied => {
                return (
                    StatusCode::UNAUTHORIZED,
                    [("www-authenticate", "Bearer")],
                    axum::Json(self),
                )
                    .into_response();
            }
            ErrorKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Other => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, axum::Json(self)).into_response()
    }
}

/// The name that follows `/v1/ROUTE/` in the path.
pub(super) struct InPath(pub Name);

impl<S: Sync> FromRequestParts<S> for InPath {
    type Rejection = NamingError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, NamingError> {
        let encoded = parts.uri.path().splitn(4, '/').nth(3).unwrap_or_default();
        match percent_encoding::percent_decode_str(encoded).decode_utf8() {
            Ok(text) => text.parse().map(Self),
            Err(_) => Err(NamingError::new(
                ErrorKind::InvalidName,
                "the name is not UTF-8; percent-encode its UTF-8 bytes",
            )),
        }
    }
}

pub(super) struct InQuery<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for InQuery<T> {
    type Rejection = NamingError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, NamingError> {
        Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|error| unreadable(error.body_text()))
    }
}

/// JSON, whatever the content type says, so that `curl -d` works.
pub(super) struct InBody<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for InBody<T> {
    type Rejection = NamingError;

    async fn from_request(request: Request, state: &S) -> Result<Self, NamingError> {
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|error| unreadable(error.body_text()))?;
        serde_json::from_slice(&bytes).map(Self).map_err(unreadable)
    }
}

fn unreadable(cause: impl std::fmt::Display) -> NamingError {
    let cause: String = cause.to_string().chars().take(300).collect();
    NamingError::new(
        ErrorKind::Invalid,
        format!("cannot read the request: {cause}; /v1/openapi.json describes it"),
    )
}

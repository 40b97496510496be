//! The broker's HTTP routes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::Broker;

pub(crate) fn router(broker: Broker) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(broker)
}

async fn readiness(State(broker): State<Broker>) -> (StatusCode, Json<Value>) {
    let reasons = broker.unready_reasons().await;
    let ready = reasons.is_empty();
    let status = if ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    let warnings = broker.warnings();
    (
        status,
        Json(json!({ "ready": ready, "reasons": reasons, "warnings": warnings })),
    )
}

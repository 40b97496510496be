//! The OpenAPI document, made from the routes that are served.

use serde_json::{Value, json};

use super::call;
use super::route::{Access, Route};

pub(super) fn routes() -> Vec<Route> {
    let serve = |_| async { call::json(document()) };
    vec![
        Route::new(
            "GET /v1/openapi.json",
            Access::Anyone,
            serve,
            "This document",
        ),
        Route::new("GET /openapi.json", Access::Anyone, serve, "The same"),
    ]
}

fn document() -> Value {
    let mut paths = json!({});
    for route in super::routes() {
        paths[route.path.replace('*', "")][route.method.as_str().to_lowercase()] =
            operation(&route);
    }
    let schemas: Value = serde_json::from_str(include_str!("schemas.json")).unwrap_or_default();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Waypost broker",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Any broker answers for its whole domain. Times are milliseconds since 1970; \
                            durations are seconds, or take a unit such as 250ms.",
        },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "login": { "type": "http", "scheme": "basic" } } },
    })
}

fn operation(route: &Route) -> Value {
    let parts = route
        .path
        .split('/')
        .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = parts.map(|name| json!({ "name": name.trim_start_matches('*'), "in": "path", "required": true, "schema": { "type": "string" } }));
    let in_query = route.parameters.iter().map(|(name, kind, description)| {
        let mut schema = json!({ "type": kind });
        if *kind == "array" {
            schema["items"] = json!({ "type": "string" });
        }
        json!({ "name": name, "in": "query", "description": description, "schema": schema })
    });
    let mut operation = json!({
        "summary": route.summary,
        "x-access": route.access,
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "security": if route.access == Access::Anyone { json!([]) } else { json!([{ "login": [] }, {}]) },
        "responses": {
            "2XX": { "description": "Done" },
            "default": { "description": "Refused, with the cause and the remedy", "content": content("Error") },
        },
    });
    if let Some(schema) = route.gives {
        operation["responses"]["2XX"]["content"] = content(schema);
    }
    if let Some(schema) = route.takes {
        operation["requestBody"] = json!({ "content": content(schema) });
    }
    operation
}

fn content(name: &str) -> Value {
    let reference = |name: &str| json!({ "$ref": format!("#/components/schemas/{name}") });
    let schema = match name
        .strip_prefix('[')
        .and_then(|name| name.strip_suffix(']'))
    {
        None => reference(name),
        Some(item) => json!({
            "allOf": [reference("Listing")],
            "properties": { "items": { "type": "array", "items": reference(item) } },
        }),
    };
    let mut content = json!({ "application/json": { "schema": schema } });
    if matches!(name, "Message" | "Delivery") {
        content["*/*"] = json!({ "schema": { "type": "string", "description": "With format=raw: the message's body itself" } });
    }
    content
}

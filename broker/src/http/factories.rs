//! The routes of named connection factories.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::call::{self, Answer, Call, count, setting_text};
use super::route::Access::Administrator;
use super::route::{PAGING, Route};
use crate::Error;
use crate::factories::{self, FactorySettings};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /v1/factories",
            Administrator,
            list,
            "List the named connection factories",
        )
        .query(PAGING)
        .gives("[Factory]"),
        Route::new(
            "PUT /v1/factories/{name}",
            Administrator,
            put,
            "Create a factory, or replace all of its settings",
        )
        .takes("Settings")
        .gives("Factory"),
        Route::new(
            "PATCH /v1/factories/{name}",
            Administrator,
            change,
            "Change some of a factory's settings",
        )
        .takes("Settings")
        .gives("Factory"),
        Route::new(
            "DELETE /v1/factories/{name}",
            Administrator,
            delete,
            "Delete a factory",
        )
        .gives("Count"),
    ]
}

async fn list(call: Call) -> Answer {
    let factories = factories::stored(call.broker()).await?.into_iter();
    let items = factories.map(|(name, settings)| json!({ "name": name, "settings": settings }));
    call.page(call.searched(items.collect()).into())
}

async fn put(call: Call) -> Answer {
    save(&call, FactorySettings::default()).await
}

async fn change(call: Call) -> Answer {
    save(&call, existing(&call).await?).await
}

async fn save(call: &Call, mut settings: FactorySettings) -> Answer {
    for (key, value) in call.json::<BTreeMap<String, Value>>()? {
        settings.set(&key, &setting_text(&value))?;
    }
    if let Some(template) = &settings.template {
        call.broker().address(template)?;
    }
    write(call, Some(settings.clone())).await?;
    call::json(json!({ "name": call.part("name"), "settings": settings }))
}

async fn delete(call: Call) -> Answer {
    existing(&call).await?;
    write(&call, None).await?;
    count(1)
}

async fn existing(call: &Call) -> Result<FactorySettings, Error> {
    let name = call.part("name");
    factories::stored(call.broker())
        .await?
        .remove(name)
        .ok_or_else(|| {
            Error::NotFound(format!(
                "there is no named factory `{name}`; `jmadmin factory list` shows those that exist"
            ))
        })
}

/// The other brokers would hear from the naming service soon; asking them makes it hold on return.
async fn write(call: &Call, settings: Option<FactorySettings>) -> Result<(), Error> {
    if call.hops() > 0 {
        return factories::synchronise(call.broker()).await;
    }
    factories::write(call.broker(), call.part("name"), settings).await?;
    call.ask_others::<IgnoredAny>().await;
    Ok(())
}

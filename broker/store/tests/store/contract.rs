//! What every store promises. Each check gets a way to open one fresh store, again and again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::json;
use waypost_rows::{Batch, DestinationId, Epoch, Key, Kind, Page, Read, Row};
use waypost_store::{Activation, Created, EntryChange, EntryState, Error, Options, Store};

use crate::support::{Queue, eventually, noise, queue_named};

/// Makes a test of each check, given a function that returns options and what keeps them valid.
#[macro_export]
macro_rules! contract_tests {
    ($fresh:path) => {
        $crate::contract_tests!($fresh:
            random_changes_agree_with_a_map_through_restarts,
            stale_batch_changes_nothing,
            first_insert_wins,
            names_have_one_winner_and_ids_are_never_reused,
            entries_keep_their_changes,
            deleted_destination_loses_its_rows_and_spares_its_neighbours,
            documents_change_only_from_the_expected_version,
            closed_store_refuses_work);
    };
    ($fresh:path: $($check:ident),*) => {$(
        #[tokio::test]
        async fn $check() {
            let (options, _place) = $fresh();
            $crate::contract::$check(&options).await;
        }
    )*};
}

pub async fn open(options: &Options) -> Arc<dyn Store> {
    waypost_store::open(options.clone()).await.unwrap()
}

pub async fn random_changes_agree_with_a_map_through_restarts(options: &Options) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut store = open(options).await;
    let id = store.id();
    let queue = Queue::open(&*store, "orders").await;
    let mut model = BTreeMap::<Key, Bytes>::new();
    let numbers = [0, 1, 2, 255, 256, 1 << 63, u64::MAX];
    let any_key = |random: &mut fastrand::Rng| {
        let kind = [Kind::STATE, Kind::BODY, Kind(200)][random.usize(..3)];
        let (major, minor) = (numbers[random.usize(..7)], numbers[random.usize(..7)]);
        Key::new(queue.id, kind, major, minor)
    };
    for step in 0..300 {
        let mut batch = queue.batch();
        let keys: BTreeSet<_> = (0..random.usize(..8))
            .map(|_| any_key(&mut random))
            .collect();
        for key in keys {
            if random.bool() {
                let bytes = [0, 1, 300, 4000, 70_000][random.usize(..5)];
                let value = noise(step, bytes);
                model.insert(key, value.clone());
                batch.puts.push(Row { key, value });
            } else {
                model.remove(&key);
                batch.deletes.push(key);
            }
        }
        store.commit(batch).await.unwrap();

        match random.u8(..40) {
            0 => store.compact().await.unwrap(),
            restart @ (1 | 2) => {
                if restart == 1 {
                    store.close().await.unwrap();
                }
                drop(store);
                store = open(options).await;
                assert_eq!(store.id(), id);
            }
            _ => {}
        }

        let (one, other) = (any_key(&mut random), any_key(&mut random));
        let (from, to) = (one.min(other), one.max(other));
        let max_bytes = [0, 64, 5000, 200_000][random.usize(..4)];
        let scan = Read::Scan {
            from,
            to,
            max_bytes,
        };
        let page = store.read(scan).await.unwrap();
        assert!(page == page_of(&model, from, to, max_bytes), "step {step}");
        let limit = random.usize(..20);
        let keys = store.keys(from, to, limit).await.unwrap();
        assert!(
            keys.iter()
                .eq(model.range(from..=to).map(|row| row.0).take(limit))
        );
        let found = store.read(Read::Keys(vec![one])).await.unwrap().rows;
        assert!(found.first().map(|row| &row.value) == model.get(&one));
    }
    assert!(queue.rows(&*store).await == model);
}

fn page_of(model: &BTreeMap<Key, Bytes>, from: Key, to: Key, max_bytes: usize) -> Page {
    let (mut page, mut bytes) = (Page::default(), 0);
    for (&key, value) in model.range(from..=to) {
        bytes += value.len() + Page::ROW_OVERHEAD_BYTES;
        let value = value.clone();
        page.rows.push(Row { key, value });
        if bytes >= max_bytes {
            page.next = key.successor().filter(|next| *next <= to);
            break;
        }
    }
    page
}

pub async fn stale_batch_changes_nothing(options: &Options) {
    let store = open(options).await;
    let other = Queue::open(&*store, "other").await;
    let stale = Queue::open(&*store, "orders").await;
    store.commit(stale.put(1, "kept")).await.unwrap();
    let current = Queue::open(&*store, "orders").await;
    assert!(current.epoch > stale.epoch);

    let mut batch = other.put(1, "half of a transaction");
    batch.fences.push((stale.id, stale.epoch));
    batch.deletes.push(stale.key(1));
    let destinations = vec![stale.id];
    assert_eq!(
        store.commit(batch).await,
        Err(Error::Fenced { destinations })
    );

    assert!(other.rows(&*store).await.is_empty());
    assert_eq!(current.numbers(&*store).await, [1]);
    drop(store);
    let store = open(options).await;
    assert!(Queue::open(&*store, "orders").await.epoch > current.epoch);
}

pub async fn first_insert_wins(options: &Options) {
    let store = open(options).await;
    let decision = |number, value: &str| Row {
        key: Key::new(DestinationId::SERVER, Kind::DECISION, number, 0),
        value: value.to_owned().into(),
    };
    let decide = |puts_once| {
        store.commit(Batch {
            puts_once,
            ..Batch::default()
        })
    };
    let rivals = (0..8).map(|rival| decide(vec![decision(5, &rival.to_string())]));
    let answers: Vec<_> = join_all(rivals).await;
    let winner = answers[0].clone().unwrap().remove(0);
    assert!(answers.iter().all(|answer| *answer == answers[0]));

    store.compact().await.unwrap();
    let standing = decide(vec![decision(9, "commit"), decision(5, "late")]).await;
    assert_eq!(standing.unwrap(), [decision(9, "commit"), winner]);
}

pub async fn names_have_one_winner_and_ids_are_never_reused(options: &Options) {
    let store = open(options).await;
    let attempts = (0..300).map(|n| store.create(queue_named(&format!("q'\\é{}", n % 100))));
    let outcomes = join_all(attempts).await;
    let winners = outcomes.iter().filter(|o| matches!(o, Ok(Created::New(_))));
    assert_eq!(winners.count(), 100);
    let ids: BTreeSet<_> = (outcomes.into_iter().map(|o| o.unwrap().into_entry().id)).collect();

    let mut listed = store.entries(DestinationId::SERVER, 60).await.unwrap();
    assert_eq!(listed.len(), 60);
    listed.extend(store.entries(listed[59].id, usize::MAX).await.unwrap());
    assert!(listed.iter().map(|entry| entry.id).eq(ids.iter().copied()));

    let last = &listed[99];
    assert!(store.delete(last.id).await.unwrap());
    assert!(!store.delete(last.id).await.unwrap());
    assert_eq!(store.find(&last.name).await, Ok(None));
    drop(store);
    let store = open(options).await;
    let again = Queue::open(&*store, &last.name).await;
    assert!(again.id > last.id);
    let activations = store.activate(&[again.id, last.id]).await.unwrap();
    let raised = Activation::Active(Epoch(again.epoch.0 + 1));
    assert_eq!(activations, [raised, Activation::Missing]);
}

pub async fn entries_keep_their_changes(options: &Options) {
    let store = open(options).await;
    let mut new = queue_named("orders").with_settings(json!({"maxMessages": "5"}));
    (new.state, new.epoch_floor) = (EntryState::Pending, Epoch(40));
    let id = store.create(new).await.unwrap().into_entry().id;
    assert_eq!(Queue::open(&*store, "orders").await.epoch, Epoch(41));

    let bound = EntryChange::state(EntryState::Bound);
    let entry = store.update(id, bound.clone()).await.unwrap().unwrap();
    assert_eq!(entry.settings, json!({"maxMessages": "5"}));
    let mut change = EntryChange::settings(json!({"snoop": "a\u{0}b"}));
    change.epoch_floor = Some(Epoch(90));
    store.update(id, change).await.unwrap();
    let mut stale = EntryChange::state(EntryState::Leaving);
    stale.only_at = Some(Epoch(41));
    let unchanged = store.update(id, stale).await.unwrap().unwrap();
    assert_eq!(unchanged.state, EntryState::Bound);
    assert_eq!(store.update(DestinationId(999), bound).await, Ok(None));

    drop(store);
    let store = open(options).await;
    let entry = store.find("orders").await.unwrap().unwrap();
    assert_eq!((entry.state, entry.epoch), (EntryState::Bound, Epoch(90)));
    assert_eq!(entry.settings, json!({"snoop": "a\u{0}b"}));
    assert_eq!(store.entry(id).await, Ok(Some(entry)));
}

pub async fn deleted_destination_loses_its_rows_and_spares_its_neighbours(options: &Options) {
    let store = open(options).await;
    let mut queues = Vec::new();
    for name in ["before", "doomed", "after"] {
        let queue = Queue::open(&*store, name).await;
        let mut batch = queue.batch();
        batch.puts = (0..1500).flat_map(|n| queue.put(n, "x").puts).collect();
        store.commit(batch).await.unwrap();
        queues.push(queue);
    }
    store.delete(queues[1].id).await.unwrap();
    let late = store.commit(queues[1].put(0, "late")).await;
    assert!(matches!(late, Err(Error::Fenced { .. })));

    drop(store);
    let store = open(options).await;
    let is_empty = async || queues[1].rows(&*store).await.is_empty();
    eventually("the rows went", is_empty).await;
    assert_eq!(queues[0].rows(&*store).await.len(), 1500);
    assert_eq!(queues[2].rows(&*store).await.len(), 1500);
}

pub async fn documents_change_only_from_the_expected_version(options: &Options) {
    let store = open(options).await;
    let swap = async |name, expected, value| store.swap_document(name, expected, value).await;
    let version = async |name| store.document(name).await.unwrap().map(|d| d.version);
    for name in ["user/zoë", "user/ann", "user_ann", "forward/1"] {
        assert_eq!(swap(name, None, Some(json!(name))).await, Ok(true));
    }
    assert_eq!(swap("user/ann", None, Some(json!(2))).await, Ok(false));
    let first = version("user/ann").await;
    assert_eq!(swap("user/ann", first, None).await, Ok(true));
    assert_eq!(swap("user/ann", first, Some(json!(2))).await, Ok(false));
    assert_eq!(swap("user/ann", None, Some(json!(3))).await, Ok(true));
    assert_eq!(swap("user/ann", first, Some(json!(4))).await, Ok(false));

    let users = store.documents("user/").await.unwrap();
    let values: Vec<_> = users.into_iter().map(|user| user.value).collect();
    assert_eq!(values, [json!(3), json!("user/zoë")]);
    assert_eq!(store.documents("user_").await.unwrap().len(), 1);
}

pub async fn closed_store_refuses_work(options: &Options) {
    let store = open(options).await;
    let queue = Queue::open(&*store, "orders").await;
    store.close().await.unwrap();
    assert_eq!(store.commit(queue.put(1, "x")).await, Err(Error::Closed));
    assert_eq!(store.find("orders").await, Err(Error::Closed));
}

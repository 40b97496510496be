use std::collections::BTreeMap;
use std::time::Duration;

use waypost_settings::DestinationKind::{Queue, Topic};
use waypost_settings::{LiveChange, matches_pattern};

use crate::{assert_mentions, load, load_with, variables};

const NOTHING_LIVE: [(&str, &str); 0] = [];

#[test]
fn the_most_specific_pattern_wins_setting_by_setting() {
    let settings = load(
        "destination.orders.eu.maxMessages=1\ndestination.orders.eu*.maxMessages=2\n\
         destination.orders.*.maxMessages=3\ndestination.*.MAXMESSAGES=4\n\
         destination.*.snoop=true\ntimeout=7",
    )
    .unwrap();
    for (name, limit) in [
        ("orders.eu", 1),
        ("orders.eu.x", 2),
        ("orders.", 3),
        ("Orders.eu", 4),
    ] {
        let destination = settings.for_destination(name, Queue, NOTHING_LIVE);
        assert_eq!(destination.max_messages, Some(limit), "{name}");
        assert!(destination.snoop);
        assert_eq!(destination.timeout, Duration::from_secs(7));
    }
}

#[test]
fn parts_of_a_pattern_do_not_overlap() {
    assert!(matches_pattern("a*b*c", "abc") && matches_pattern("**", ""));
    assert!(!matches_pattern("ab*bc", "abc") && !matches_pattern("*b*a*", "ab"));
}

#[test]
fn a_variable_reaches_names_that_it_cannot_spell() {
    let sources = variables(&[
        ("WAYPOST_DESTINATION_ORDERS_EU_MAX_MESSAGES", "5"),
        ("WAYPOST_DESTINATION_REDELIVERYLIMIT", "2"),
    ]);
    let settings = load_with("destination.orders.eu.maxMessages=1", sources).unwrap();
    let destination = settings.for_destination("orders.eu", Queue, NOTHING_LIVE);
    assert_eq!(
        (destination.max_messages, destination.redelivery_limit),
        (Some(5), 2)
    );
}

#[test]
fn a_live_change_beats_every_pattern() {
    let settings = load("destination.a.maxMessages=1\ndestination.a.snoop=1").unwrap();
    let live = BTreeMap::from([("maxMessages".to_owned(), "none".to_owned())]);
    assert_eq!(
        settings.for_destination("a", Queue, &live).max_messages,
        None
    );
    let described = settings.describe_destination("a", &live);
    let source = |key| {
        &described
            .iter()
            .find(|setting| setting.key == key)
            .unwrap()
            .source
    };
    assert_eq!(
        (&**source("maxMessages"), &**source("overflow")),
        ("live", "default")
    );
    assert_mentions(source("snoop"), &["broker.properties:2"]);
}

#[test]
fn cache_caps_depend_on_the_kind() {
    let settings = load("queueCacheSize=0\nnoOfTopicBlocks=3\ntopicBlockSize=7").unwrap();
    let cap = |kind| {
        settings
            .for_destination("a", kind, NOTHING_LIVE)
            .max_cached_messages
    };
    assert_eq!((cap(Queue), cap(Topic)), (Some(0), Some(21)));
}

#[test]
fn live_changes_are_checked() {
    let change: LiveChange = "maxbytes = 1MiB".parse().unwrap();
    assert_eq!(
        (change.key, change.value.as_deref()),
        ("maxBytes", Some("1MiB"))
    );
    assert_eq!("snoop=".parse::<LiveChange>().unwrap().value, None);
    for (text, remedy) in [
        ("maxMesages=1", "`maxMessages`"),
        ("maxMessages", "maxMessages=1000"),
        ("maxMessages=0", "raise it"),
        ("depthLevels=1,000", "1000,5000"),
        ("home=B", "jmadmin move"),
    ] {
        assert_mentions(
            &text.parse::<LiveChange>().unwrap_err().to_string(),
            &[remedy],
        );
    }
}

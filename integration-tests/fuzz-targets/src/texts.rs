//! What people type: selectors, names and settings.

use std::sync::LazyLock;

use bytes::Bytes;
use waypost_engine::{Address, BrokerId, Config};
use waypost_naming_service::Name;
use waypost_program::{text, units};
use waypost_selector::Selector;
use waypost_settings::{LiveChange, Settings, Sources};
use waypost_wire::MessageView;

pub fn selector(input: &[u8]) {
    static MESSAGE: LazyLock<Bytes> = LazyLock::new(|| crate::messages::sample().to_bytes());
    let (text, message) = (text::decode(input), MessageView::parse(&MESSAGE));
    let message = message.expect("a sound message");
    match Selector::parse(&text) {
        Err(error) => assert!(error.position <= text.chars().count() + 1),
        Ok(selector) => {
            let is_selected = selector.matches(&message, 0);
            if let Ok(opposite) = Selector::parse(&format!("NOT ({text})")) {
                assert!(!(is_selected && opposite.matches(&message, 0)));
            }
        }
    }
}

pub fn selectors() -> Vec<Vec<u8>> {
    owned(&[
        "size * -2 + 0x1d / 035 BETWEEN .7e4 AND 9223372036854775807L - weight",
        "colour LIKE 'y_l%!%' ESCAPE '!' OR colour NOT IN ('it''s', 'grün')",
        "NOT (ripe AND missing IS NOT NULL) OR ripe = FALSE OR weight <> 1.5f",
        "JMSPriority >= 4 AND JMSCorrelationID < 'ID:' OR JMSXDeliveryCount <= JMSTimestamp",
    ])
}

pub fn name(input: &[u8]) {
    let text = text::decode(input);
    if let Ok(name) = text.parse::<Name>() {
        assert_eq!(name.to_string().parse::<Name>().ok(), Some(name));
    }
    let config = Config::new("sales", "A", BrokerId(1), "store");
    if let Ok((address, _)) = Address::parse(&text, &config) {
        let again = Address::parse(&address.to_string(), &config);
        assert_eq!(again.map(|(address, _)| address), Ok(address));
    }
}

pub fn names() -> Vec<Vec<u8>> {
    owned(&[
        "orders.eu new",
        r"topic://sales/MQueues/a\/b\\c",
        "queue://sales/Servers/A/SYSTEM_DEADMESSAGES_QUEUE",
        "$temp.00000000000000ff.7/sales/A",
    ])
}

pub fn settings(input: &[u8]) {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, input).expect("room for the input");
    let text = text::decode(input);
    let (key, value) = text.split_once('=').unwrap_or_default();
    let mut sources = [(); 3].map(|()| Sources::default());
    sources[0].file = Some(file.path().into());
    sources[1].defines = vec![text.to_string()];
    sources[2].variables = vec![(format!("WAYPOST_{key}"), value.into())];
    for settings in sources.iter().flat_map(Settings::load) {
        settings.describe();
        settings.for_destination("prices.close", None, [(key, value)]);
    }
    let _ = LiveChange::new(key, value);
    if let Ok(size) = units::parse_size(value) {
        let again = units::parse_size(&units::format_size(size));
        assert_eq!(again.ok(), Some(size));
    }
}

pub fn settings_files() -> Vec<Vec<u8>> {
    owned(&[
        "\u{feff}# a comment\r\nvisimessage.domain = s\\u00e4les\r\nQueues: a, \\\r\n  b\r\n",
        "url=jdbc:borland:dslocal:C:\\\\data\\x.jds\nlisten=[::1]:5672\nmemoryLimit 1.5GiB\n",
        "url=postgres://user:secret@localhost:5432/db?password=x\nadvertise=localhost\n",
        "destination.prices.*.redeliveryDelay=0,1s,2h\ndestination.*.overflow=drop-oldest\n",
        "DESTINATION_PRICES_CLOSE_DEPTHLEVELS=10,20",
        "maxBytes=64MiB",
        "noOfTopicBlocks=10\ntopicBlockSize=20\nleaseTimeout=250ms",
    ])
}

fn owned(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

//! Datagrams, one after another, at a locator with a domain secret and at one without.

#[path = "../../../locator-agent/src/registry.rs"]
mod registry;

use std::time::{Duration, Instant};

use registry::Registry;
use waypost_program::secret::DomainSecret;

use crate::datagram::{Datagram, Filter, Message};
use crate::{Service, pieces, push_piece};

pub fn run(input: &[u8]) {
    let secret = DomainSecret::new("a secret of the domain");
    for secret in [None, Some(secret)] {
        let (mut registry, mut now) = (Registry::new(secret), Instant::now());
        for (tenths, datagram) in pieces(input) {
            now += Duration::from_millis(100) * tenths.into();
            registry.forget_silent(now);
            let reaction = registry.handle(datagram, now, 1);
            assert!(!reaction.relay || Datagram::decode(datagram).is_ok());
            if let Some(reply) = reaction.reply {
                assert!(reply.len() <= datagram.len());
                Datagram::decode(&reply).expect("a readable reply");
            }
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let register = |instance: &str, time, service| Message::Register {
        instance: instance.into(),
        time,
        service,
    };
    let broker = Service::broker("sales", "A", vec!["amqp://127.0.0.1:5672".into()]);
    let messages = [
        register("a", 1, Some(broker)),
        register("b", 1, Some(Service::naming("N", "http://127.0.0.1:1"))),
        Message::Find {
            filter: Filter::default(),
            after: Some("a".into()),
        },
        register("a", 2, None),
    ];
    let mut input = Vec::new();
    for message in messages {
        let mut datagram = Datagram::new(7, message).encode_request(None);
        datagram.truncate(300);
        push_piece(&mut input, 1, &datagram);
    }
    vec![input]
}

//! Bytes from a peer, through SASL and a connection that answers everything.

use bytes::Bytes;
use waypost_wire::sasl::{self, ClientEvent, Code, ServerEvent};
use waypost_wire::{AMQP_HEADER, Config, Connection, DeliveryState, Event, Open, SendOptions};

use crate::{conversations, pieces, script};

pub fn run(input: &[u8]) {
    let input = Bytes::copy_from_slice(input);
    for rest in [log_in_at_a_server(&input), log_in_at_a_client(&input)] {
        let Some(rest) = rest else { continue };
        // How a stream is cut into reads must make no difference.
        assert_eq!(serve(&rest, usize::MAX), serve(&rest, 7));
    }
}

fn log_in_at_a_server(input: &Bytes) -> Option<Bytes> {
    let mut server = sasl::Server::new(["PLAIN"]);
    server.feed(input.clone());
    loop {
        match server.next_event().ok()?? {
            ServerEvent::NoSasl => break,
            ServerEvent::Init { response: None, .. } => server.challenge(b""),
            ServerEvent::Response(login)
            | ServerEvent::Init {
                response: Some(login),
                ..
            } => {
                sasl::parse_plain(&login)?;
                server.outcome(Code::Ok, None);
                break;
            }
        }
    }
    Some(server.into_leftover())
}

fn log_in_at_a_client(input: &Bytes) -> Option<Bytes> {
    let mut client = sasl::Client::new();
    client.feed(input.clone());
    loop {
        match client.next_event().ok()?? {
            ClientEvent::Mechanisms(_) => client.init("PLAIN", None, None),
            ClientEvent::Challenge(_) => client.respond(b""),
            ClientEvent::Outcome { .. } => return Some(client.into_leftover()),
        }
    }
}

/// Answers with the payloads that arrived.
fn serve(input: &[u8], read_bytes: usize) -> Vec<u8> {
    let mut connection = Connection::new(Config::default(), 0);
    let mut payloads = Vec::new();
    for read in input.chunks(read_bytes) {
        connection.feed(Bytes::copy_from_slice(read), 0);
        while let Some(event) = connection.next_event() {
            match event {
                Event::Open(_) => connection.open(Open::default()),
                Event::Attach { link, attach, .. } => {
                    connection.accept(link, attach.answer());
                    connection.set_credit(link, 100);
                }
                Event::Flow { link, .. } => {
                    connection.send(link, &SendOptions::default(), &[0; 600], &Bytes::new());
                    connection.drained(link);
                }
                Event::Transfer(frame) => {
                    payloads.extend_from_slice(&frame.payload);
                    connection.settle(frame.session, frame.delivery_id, &DeliveryState::ACCEPTED);
                }
                Event::Detach { link, .. } => connection.detach(link, true, None),
                Event::End { session, .. } => drop(connection.end(session, None)),
                Event::Close { .. } => drop(connection.close(None)),
                _ => {}
            }
        }
    }
    connection.take_output(&mut Vec::new());
    payloads
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut client, mut server) = (sasl::Client::new(), sasl::Server::new(["PLAIN"]));
    let (mut from_client, mut from_server) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let said = client.take_output();
        from_client.extend_from_slice(&said);
        server.feed(said);
        match server.next_event() {
            Ok(Some(ServerEvent::Init { .. })) => server.challenge(b"who?"),
            Ok(Some(_)) => server.outcome(Code::Ok, Some(b"welcome")),
            _ => {}
        }
        let said = server.take_output();
        from_server.extend_from_slice(&said);
        client.feed(said);
        match client.next_event() {
            Ok(Some(ClientEvent::Mechanisms(_))) => client.init("PLAIN", None, Some("sales")),
            _ => client.respond(&sasl::plain_response("loader", "lemons")),
        }
    }
    let logins = [Vec::new(), from_client, from_server].into_iter().cycle();
    let stream = |(conversation, mut bytes): (Vec<u8>, Vec<u8>)| {
        bytes.extend(AMQP_HEADER);
        let frames = pieces(&conversation).filter(|(step, _)| *step == script::FRAME);
        frames.for_each(|(_, body)| bytes.extend(script::framed(body)));
        bytes
    };
    let conversations = conversations::of_clients().into_iter();
    conversations.zip(logins).map(stream).collect()
}

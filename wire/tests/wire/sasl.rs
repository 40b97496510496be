use bytes::Bytes;
use waypost_wire::sasl::{
    Client, ClientEvent, Code, Error, Server, ServerEvent, parse_plain, plain_response,
};
use waypost_wire::{AMQP_HEADER, SASL_HEADER};

fn to_server(client: &mut Client, server: &mut Server) -> Option<ServerEvent> {
    let mut event = None;
    for byte in client.take_output() {
        server.feed(Bytes::from(vec![byte]));
        event = server.next_event().unwrap();
    }
    event
}

fn to_client(server: &mut Server, client: &mut Client) -> Option<ClientEvent> {
    client.feed(server.take_output());
    client.next_event().unwrap()
}

#[test]
fn an_exchange_with_a_challenge_passes_through_and_leaves_the_rest() {
    let (client, server) = (
        &mut Client::new(),
        &mut Server::new(["SCRAM-SHA-256", "PLAIN"]),
    );
    assert!(to_server(client, server).is_none());
    assert_eq!(
        to_client(server, client),
        Some(ClientEvent::Mechanisms(vec![
            "SCRAM-SHA-256".into(),
            "PLAIN".into()
        ]))
    );
    client.init("SCRAM-SHA-256", Some(b"first"), Some("batch"));
    let init = ServerEvent::Init {
        mechanism: "SCRAM-SHA-256".into(),
        response: Some("first".into()),
        hostname: Some("batch".into()),
    };
    assert!(to_server(client, server) == Some(init));
    server.challenge(b"salt");
    assert_eq!(
        to_client(server, client),
        Some(ClientEvent::Challenge("salt".into()))
    );
    client.respond(b"proof");
    assert!(to_server(client, server) == Some(ServerEvent::Response("proof".into())));
    server.feed(Bytes::from_static(&AMQP_HEADER));
    assert!(server.next_event() == Ok(None));
    server.outcome(Code::Ok, Some(b"signature"));
    assert_eq!(
        to_client(server, client),
        Some(ClientEvent::Outcome {
            code: Code::Ok,
            additional_data: Some("signature".into())
        })
    );
    client.feed("more".into());

    assert_eq!(std::mem::take(client).into_leftover(), "more");
    assert_eq!(
        std::mem::replace(server, Server::new([""])).into_leftover(),
        AMQP_HEADER[..]
    );
}

#[test]
fn without_a_sasl_layer_the_header_is_left_for_the_connection() {
    let mut server = Server::new(["ANONYMOUS"]);
    server.feed(Bytes::from_static(&AMQP_HEADER[..3]));
    assert!(server.next_event() == Ok(None));
    server.feed([&AMQP_HEADER[3..], b"open"].concat().into());
    assert!(server.next_event() == Ok(Some(ServerEvent::NoSasl)));
    assert_eq!(server.take_output(), "");
    assert_eq!(server.into_leftover(), [&AMQP_HEADER[..], b"open"].concat());
}

#[test]
fn another_protocol_is_answered_with_our_header() {
    let mut server = Server::new(["ANONYMOUS"]);
    server.feed(Bytes::from_static(b"AMQP\x00\x00\x09\x01"));
    assert!(matches!(server.next_event(), Err(Error::Header(_))));
    assert_eq!(server.take_output(), SASL_HEADER[..]);
}

#[test]
fn a_large_frame_or_one_out_of_turn_is_refused() {
    let mut client = Client::new();
    client.respond(b"unasked");
    for input in [
        client.take_output(),
        [SASL_HEADER, [0, 1, 0, 0, 2, 1, 0, 0]].concat().into(),
    ] {
        let mut server = Server::new(["PLAIN"]);
        server.feed(input);
        assert!(matches!(server.next_event(), Err(Error::Protocol(_))));
    }
}

#[test]
fn plain_lets_nobody_act_as_another() {
    assert_eq!(
        parse_plain(&plain_response("ann", "pw")),
        Some(("ann", "pw"))
    );
    assert_eq!(parse_plain(b"ann\0ann\0pw"), Some(("ann", "pw")));
    assert_eq!(parse_plain(b"admin\0ann\0pw"), None);
    assert_eq!(parse_plain(b"ann"), None);
}

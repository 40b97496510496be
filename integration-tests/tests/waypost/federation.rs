//! A domain behaves as one broker, through cut links and restarts.

use futures_util::FutureExt;
use serde_json::json;
use waypost_client::{ConnectionFactory, ErrorKind, NamingContext};
use waypost_integration_tests::{
    Forwarder, Process, Site, drain_numbers, expect_numbers, in_time, number_of, send_numbers,
    sized, wait_until,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_leaves_a_gateway_strands_nothing() {
    let site = Site::start();
    let (a, b) = (
        site.broker_with("A", &["-DQueues=orders", "-DTopics=prices"]),
        site.broker("B"),
    );
    for destination in ["orders", "prices"] {
        let consumer_at = async |url: String| {
            let connection = ConnectionFactory::new(url)
                .client_id("shop")
                .connect()
                .await
                .unwrap();
            let consumer = connection.consumer(destination);
            let consumer = if destination == "prices" {
                consumer.durable("all")
            } else {
                consumer
            };
            (consumer.await.unwrap(), connection)
        };
        consumer_at(a.amqp()).await.1.close().await.unwrap();
        send_numbers(&a.connect().await, destination, 0..100).await;

        for (url, share) in [(b.amqp(), 0..50), (a.amqp(), 50..100)] {
            let (mut consumer, connection) = consumer_at(url).await;
            expect_numbers(&mut consumer, share).await;
            connection.close().await.unwrap();
        }

        assert_eq!(site.listed(destination)["depth"], 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_whose_answer_was_cut_off_is_stored_once() {
    let site = Site::start();
    let (mut a, link) = site.broker_behind_forwarder("A", &["-DQueues=orders"]);
    let b = site.broker("B");
    let producer = b.connect().await.producer("orders").await.unwrap();
    producer.send("0").await.unwrap();

    link.swallow_replies();
    let mut receipt = producer.send_pipelined("1").await.unwrap();
    let at_home = a.connect().await;
    drain_numbers(&at_home, "orders", 0..2).await;
    at_home.close().await.unwrap();
    link.cut();
    a.kill();
    a.start();
    assert!((&mut receipt).now_or_never().is_none());
    link.restore();

    in_time("the answer", receipt).await.unwrap();
    producer.send("2").await.unwrap();
    drain_numbers(&a.connect().await, "orders", 2..3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temporary_queue_is_found_at_once_from_another_broker_and_ends_with_its_owner() {
    let site = Site::start();
    let (mut a, b) = (site.broker("A"), site.broker("B"));
    let owner = a.connect().await;
    for round in 0..sized(50, 1000) {
        let replies = owner.temporary_queue().await.unwrap();
        let responder = b.connect().await;
        responder.send(&replies, round.to_string()).await.unwrap();
        expect_numbers(
            &mut owner.consumer(&replies).await.unwrap(),
            round..round + 1,
        )
        .await;
        responder.close().await.unwrap();
    }

    let responder = b.connect().await;
    let mut events = responder.events();
    let replies = owner.temporary_queue().await.unwrap();
    let address = replies.destination();
    responder.send(address.clone(), "in time").await.unwrap();
    owner.close().await.unwrap();
    assert_eq!(
        responder
            .send(address, "too late")
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::NotFound
    );

    let replies = a.connect().await.temporary_queue().await.unwrap();
    let of_the_former_run = replies.destination();
    a.kill();
    a.start();
    let of_this_run = a.connect().await.temporary_queue().await.unwrap();
    responder.send(&of_this_run, "found").await.unwrap();
    assert_eq!(
        responder
            .send(of_the_former_run, "lost")
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::NotFound
    );
    assert!(events.next().now_or_never().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_home_that_restarts_under_load_costs_its_gateways_clients_nothing() {
    let site = Site::start();
    let (mut a, b) = (
        site.broker_with("A", &["-DQueues=orders,ledger"]),
        site.broker("B"),
    );
    let connection = b.connect().await;
    let mut events = connection.events();
    let total = sized(6000, 200_000);
    let mut consumer = connection.consumer("orders").await.unwrap();
    let consuming = tokio::spawn(async move {
        let mut next = 0;
        while next < total {
            let delivery = in_time("a message", consumer.receive()).await.unwrap();
            match number_of(&delivery) {
                number if number == next => next += 1,
                // Its acknowledgement was lost with the home.
                number => assert!(
                    number < next && delivery.is_redelivered(),
                    "{number} in place of {next}"
                ),
            }
            delivery.acknowledge();
        }
    });
    let producers = [
        connection.producer("orders").await.unwrap(),
        connection.producer("ledger").await.unwrap(),
    ];

    for number in 0..total {
        for producer in &producers {
            producer.send_pipelined(number.to_string()).await.unwrap();
        }
        if number > 0 && number % (total / 4) == 0 {
            let _settled = site.listed("ledger");
            if number == total / 2 {
                a.stop()
            } else {
                a.kill()
            }
            a.start();
        }
    }

    for producer in &producers {
        in_time("the sends", producer.flush()).await.unwrap();
    }
    consuming.await.unwrap();
    drain_numbers(&connection, "ledger", 0..total).await;
    assert!(
        events.next().now_or_never().is_none(),
        "the connection to the gateway was disturbed"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_advertised_addresses_are_given_out() {
    let site = Site::start();
    let mut forwarded = Vec::new();
    for name in ["A", "B"] {
        let mut broker = site.unstarted_broker(name, &[&format!("-DQueues=at.{name}")]);
        let [amqp, http] =
            [broker.amqp_port(), broker.http_port()].map(|port| Forwarder::to(port.address()));
        broker.command().args([
            format!("-Dadvertise={}", amqp.address()),
            format!("-Dhttp.advertise={}", http.address()),
        ]);
        broker.start();
        forwarded.push((broker, amqp, http));
    }
    let (a, a_amqp, _) = &forwarded[0];

    let names = [
        "MQueues/at.A",
        "MQueues/at.B",
        "MQueueFactory",
        "Servers/A",
        "Servers/B",
    ];
    let mut given_out =
        json!(names.map(|name| site.lookup(&format!("sales/{name}")).unwrap())).to_string();
    given_out += &Process::run(&mut site.program("osfind")).succeeds();
    given_out += &site.jmadmin(&["--json", "status"]).succeeds();
    let open = waypost_wire::Open {
        container_id: "curious".into(),
        ..Default::default()
    };
    given_out += &waypost_integration_tests::RawPeer::open(a_amqp.address(), open)
        .wait_for(|event| Some(format!("{event:?}")));

    for (broker, amqp, http) in &forwarded {
        for (hidden, shown) in [(broker.amqp_port(), amqp), (broker.http_port(), http)] {
            assert!(
                !given_out.contains(&hidden.to_string()),
                "{hidden} in {given_out}"
            );
            assert!(given_out.contains(&shown.address().to_string()));
        }
    }
    let naming = NamingContext::at(&site.naming.http()).await.unwrap();
    let connection = naming
        .queue("sales/MQueues/at.A")
        .await
        .unwrap()
        .connection()
        .await
        .unwrap();
    assert_eq!(
        connection.url(),
        Some(format!("amqp://{}", a_amqp.address()))
    );
    send_numbers(&a.connect().await, "at.B", 0..1).await;
    assert!(forwarded[1].1.bytes() > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topics_message_crosses_to_a_broker_once_however_many_subscribe_there() {
    let site = Site::start();
    let (a, link) = site.broker_behind_forwarder("A", &["-DTopics=one,fifty"]);
    let b = site.broker("B");
    let publisher = a.connect().await;
    let bytes_for = async |topic: &str, count| {
        let before = link.bytes();
        let mut subscribers = Vec::new();
        for _ in 0..count {
            subscribers.push(b.connect().await.consumer(topic).await.unwrap());
        }
        let producer = publisher.producer(topic).await.unwrap();
        for number in 0..300 {
            producer
                .send_pipelined(format!("{number:512}"))
                .await
                .unwrap();
        }
        for subscriber in &mut subscribers {
            expect_numbers(subscriber, 0..300).await;
        }
        link.bytes() - before
    };

    let (for_one, for_fifty) = (bytes_for("one", 1).await, bytes_for("fifty", 50).await);

    println!("{for_one} bytes for one subscriber, {for_fifty} for fifty");
    assert!(for_one > 300 * 512);
    assert!(
        for_fifty.abs_diff(for_one) * 10 <= for_one,
        "{for_one} for one, {for_fifty} for fifty"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_factorys_connection_fails_over_to_another_broker() {
    let site = Site::start();
    let _home = site.broker_with("A", &["-DQueues=orders"]);
    let mut gateway = site.broker("B");
    let naming = NamingContext::at(&site.naming.http()).await.unwrap();
    let factory = naming.factory("sales/MQueueFactory").await.unwrap();
    let connection = in_time("a connection to B", async {
        loop {
            let connection = factory.connect().await.unwrap();
            if connection.url() == Some(gateway.amqp()) {
                return connection;
            }
        }
    })
    .await;
    let producer = connection.producer("orders").await.unwrap();

    for number in 0..2000 {
        producer.send_pipelined(number.to_string()).await.unwrap();
        if number == 1500 {
            wait_until("some sends", || site.listed("orders")["depth"] != 0);
            gateway.kill();
        }
    }

    in_time("the sends", producer.flush()).await.unwrap();
    drain_numbers(&connection, "orders", 0..2000).await;
}

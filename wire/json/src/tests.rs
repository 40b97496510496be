use serde_json::json;

use super::*;

fn scalars() -> Vec<Value> {
    vec![
        Value::Null,
        true.into(),
        1_u8.into(),
        2_u16.into(),
        3_u32.into(),
        u64::MAX.into(),
        (-1_i8).into(),
        (-2_i16).into(),
        5_i32.into(),
        5_i64.into(),
        i64::MIN.into(),
        1.1_f32.into(),
        2.0.into(),
        f64::INFINITY.into(),
        1.234_567_890_123_456_7e-300.into(),
        'é'.into(),
        Value::Timestamp(9),
        Value::Uuid([7; 16]),
        vec![0_u8, 255].into(),
        "a\n\u{1b}".into(),
        Value::symbol("s"),
        Value::Decimal32([1; 4]),
        Value::Decimal128([2; 16]),
    ]
}

#[test]
fn every_kind_of_message_reads_back_the_same() {
    let nested = vec![
        Value::List(scalars()),
        Value::Array(vec![1_i64.into()]),
        Value::Map(vec![("$long".into(), 1.into())]),
        Value::Map(vec![(1.into(), Value::described(7_u64, "x"))]),
    ];
    let mut message = Message::default();
    message.header.ttl = Some(5);
    message.properties.message_id = Some(Value::Ulong(1));
    message.properties.reply_to = Some("answers".into());
    message.message_annotations.insert(JMS_TYPE, 2_i8);
    for (index, value) in scalars().into_iter().enumerate() {
        message
            .application_properties
            .insert(format!("p{index:02}"), value);
    }
    for body in [
        Body::Empty,
        Body::Value(Value::Null),
        Body::Value("two\nlines".into()),
        Body::Value(Value::Map(vec![("k".into(), Value::List(nested.clone()))])),
        Body::Data(vec![vec![0, 200].into()]),
        Body::Sequence(vec![nested]),
    ] {
        message.body = body;
        let line = to_json(&message).to_string();
        assert_eq!(from_json(line.as_bytes()).unwrap(), message, "{line}");
    }
}

#[test]
fn a_plain_message_is_plain_json() {
    let message = from_json(br#"{"body": "hi", "properties": {"n": 5}}"#).unwrap();
    assert_eq!(text_of(&message), Some("hi"));
    let expected = json!({
        "body": "hi", "bodyType": "text", "deliveryCount": 1, "persistent": true, "priority": 4,
        "properties": {"n": 5},
    });
    assert_eq!(to_json(&message), expected);
}

#[test]
fn what_is_no_message_is_refused_with_the_cause() {
    for (json, cause) in [
        ("[]", "an object"),
        (r#"{"text": 1}"#, "`text`"),
        (r#"{"bodyType": "bytes", "body": "!"}"#, "base64"),
        (r#"{"properties": {"a": [1]}}"#, "`a`"),
        (r#"{"body": {"$ubyte": 256}}"#, "256"),
    ] {
        let error = from_json(json.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_typed_property_is_a_number_only_when_nothing_is_lost() {
    for (text, value) in [
        ("k=5", Value::Int(5)),
        ("k=-1.5", Value::Double(-1.5)),
        ("k=true", true.into()),
        ("k=01234", "01234".into()),
        ("k=1.10", "1.10".into()),
        ("k=a=b", "a=b".into()),
        ("k=null", "null".into()),
        ("k:string=5", "5".into()),
        ("k:long=5", Value::Long(5)),
    ] {
        assert_eq!(parse_property(text).unwrap(), ("k".to_owned(), value));
    }
    assert!(parse_property("k").is_err() && parse_property("k:byte=300").is_err());
}

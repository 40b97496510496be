//! One HTTP request, from a test that may or may not be async.

use serde_json::Value;
use waypost_program::http_client::{HttpClient, Method};

use crate::PATIENCE;

#[derive(Debug)]
pub struct HttpAnswer {
    pub status: u16,
    pub body: String,
}

impl HttpAnswer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

#[track_caller]
pub fn get(url: &str) -> HttpAnswer {
    request("GET", url, None)
}

/// Fails the test if no answer comes.
#[track_caller]
pub fn request(method: &str, url: &str, body: Option<&Value>) -> HttpAnswer {
    let method: Method = method.parse().expect("an HTTP method");
    let exchange = || {
        let mut request = HttpClient::new().request(method, url).timeout(PATIENCE);
        if let Some(body) = body {
            request = request.json(body);
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.expect("a runtime").block_on(request.send())
    };
    let answer = std::thread::scope(|scope| scope.spawn(exchange).join());
    let answer = answer.expect("a finished request").expect("an answer");
    HttpAnswer {
        status: answer.status.as_u16(),
        body: waypost_program::text::decode(&answer.body).into_owned(),
    }
}

//! Protocol header negotiation (2.2) and the SASL exchange (5.3).
//!
//! These state machines carry the exchange and know no mechanism. After each step, write what
//! `take_output` returns; at the end, feed `into_leftover` to a [`crate::Connection`].

use bytes::Bytes;

use crate::codec::{FieldReader, Symbol};
use crate::frame::{self, AMQP_HEADER, HEADER_BYTES, Input, SASL_HEADER};
use crate::{DecodeError, Reader, descriptor};

/// The largest frame taken from a peer that has not yet logged in.
pub const MAX_FRAME_BYTES: u32 = 16 * 1024;
/// How much a peer may send ahead while its login is being checked.
const MAX_AHEAD_BYTES: usize = 1024 * 1024;

choice! {
    /// How a login ended.
    pub enum Code: u8 as u8 {
        /// It succeeded.
        Ok = 0,
        /// The credentials are wrong.
        #[default]
        Auth = 1,
        /// The server failed.
        Sys = 2,
        /// The server failed and will fail again.
        SysPermanent = 3,
        /// The server failed and may not next time.
        SysTemporary = 4,
    }
}

composite! {
    struct Mechanisms = descriptor::SASL_MECHANISMS {
        mechanisms: Vec<String> = Vec::new(),
    }
}

composite! {
    struct Init = descriptor::SASL_INIT {
        [Symbol] mechanism: String,
        response: Option<Bytes> = None,
        hostname: Option<String> = None,
    }
}

composite! {
    struct Challenge = descriptor::SASL_CHALLENGE {
        data: Option<Bytes> = None,
    }
}

composite! {
    struct Response = descriptor::SASL_RESPONSE {
        data: Option<Bytes> = None,
    }
}

composite! {
    struct Outcome = descriptor::SASL_OUTCOME {
        code: Code,
        data: Option<Bytes> = None,
    }
}

/// Why negotiation cannot go on. Write the remaining output, then close the transport.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The peer began with these bytes instead of a header that we speak.
    #[error("{}", unexpected_header(.0))]
    Header([u8; 8]),
    /// The peer broke the rules of the exchange.
    #[error("the SASL exchange failed: {0}")]
    Protocol(String),
}

fn unexpected_header(header: &[u8; 8]) -> String {
    match header {
        b"AMQP\x02\x01\x00\x00" => "the peer requires TLS; write its URL with amqps://".into(),
        _ => format!(
            "the peer does not speak AMQP 1.0 here: it began with \"{}\"",
            header.escape_ascii()
        ),
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Protocol(error.to_string())
    }
}

/// What the two ends have in common.
#[derive(Default)]
struct Exchange {
    input: Input,
    output: Vec<u8>,
}

impl Exchange {
    /// Hands the next frame's descriptor and fields to `decode`.
    fn read<T>(
        &mut self,
        decode: impl FnOnce(Option<u64>, FieldReader<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let frame = self.input.frame(frame::SASL, MAX_FRAME_BYTES);
        let Some((_, body)) = frame.map_err(|error| Error::Protocol(error.to_string()))? else {
            return Ok(None);
        };
        let mut reader = Reader::new(&body);
        let code = reader.descriptor()?.code();
        decode(code, FieldReader::new(reader.read()?)?).map(Some)
    }

    fn write(&mut self, body: impl FnOnce(&mut Vec<u8>)) {
        frame::write(&mut self.output, frame::SASL, 0, body);
    }
}

fn out_of_turn<T>() -> Result<T, Error> {
    Err(Error::Protocol("a frame came out of turn".into()))
}

/// What a client has said. Not `Debug`, because it holds passwords.
#[derive(Clone, PartialEq, Eq)]
pub enum ServerEvent {
    /// It sent the plain AMQP header, which is still in the leftover. Go on without a login, or
    /// call [`Server::require_sasl`].
    NoSasl,
    /// It chose a mechanism, perhaps one that was not offered. Answer with a challenge or an outcome.
    Init {
        /// The mechanism's name.
        mechanism: String,
        /// Its first message, if it sent one.
        response: Option<Bytes>,
        /// The virtual host wanted.
        hostname: Option<String>,
    },
    /// It answered a challenge. Answer with a challenge or an outcome.
    Response(Bytes),
}

#[derive(Clone, Copy, PartialEq)]
enum ServerAwaits {
    Header,
    Init,
    Response,
    Caller,
}

/// The server's end of the negotiation.
pub struct Server {
    exchange: Exchange,
    mechanisms: Vec<String>,
    awaits: ServerAwaits,
}

impl Server {
    /// A server that offers these mechanisms, best first.
    pub fn new(mechanisms: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            exchange: Exchange::default(),
            mechanisms: mechanisms.into_iter().map(Into::into).collect(),
            awaits: ServerAwaits::Header,
        }
    }

    /// Takes bytes that were read.
    pub fn feed(&mut self, bytes: Bytes) {
        self.exchange.input.push(bytes);
    }

    /// The client's next step; `None` until more is fed or the last one is answered.
    pub fn next_event(&mut self) -> Result<Option<ServerEvent>, Error> {
        if self.awaits == ServerAwaits::Header {
            let Some(header) = self.exchange.input.peek_header() else {
                return Ok(None);
            };
            self.awaits = ServerAwaits::Caller;
            if header == AMQP_HEADER {
                return Ok(Some(ServerEvent::NoSasl));
            }
            self.require_sasl();
            if header != SASL_HEADER {
                return Err(Error::Header(header));
            }
            self.exchange.input.take(HEADER_BYTES);
            let mechanisms = std::mem::take(&mut self.mechanisms);
            self.exchange
                .write(|out| Mechanisms { mechanisms }.encode(out));
            self.awaits = ServerAwaits::Init;
        }
        let awaits = self.awaits;
        if awaits == ServerAwaits::Caller {
            if self.exchange.input.len() > MAX_AHEAD_BYTES {
                return Err(Error::Protocol(
                    "too much was sent before the outcome".into(),
                ));
            }
            return Ok(None);
        }
        let event = self.exchange.read(|code, fields| match (code, awaits) {
            (Some(descriptor::SASL_INIT), ServerAwaits::Init) => {
                let Init {
                    mechanism,
                    response,
                    hostname,
                } = Init::from_fields(fields)?;
                Ok(ServerEvent::Init {
                    mechanism,
                    response,
                    hostname,
                })
            }
            (Some(descriptor::SASL_RESPONSE), ServerAwaits::Response) => Ok(ServerEvent::Response(
                Response::from_fields(fields)?.data.unwrap_or_default(),
            )),
            _ => out_of_turn(),
        })?;
        if event.is_some() {
            self.awaits = ServerAwaits::Caller;
        }
        Ok(event)
    }

    /// Answers [`ServerEvent::NoSasl`] with the SASL header, which says that a login is needed.
    /// Write it and close the transport.
    pub fn require_sasl(&mut self) {
        self.exchange.output.extend(SASL_HEADER);
    }

    /// Sends a challenge.
    pub fn challenge(&mut self, data: &[u8]) {
        let data = Some(Bytes::copy_from_slice(data));
        self.exchange.write(|out| Challenge { data }.encode(out));
        self.awaits = ServerAwaits::Response;
    }

    /// Ends the exchange.
    pub fn outcome(&mut self, code: Code, additional_data: Option<&[u8]>) {
        let data = additional_data.map(Bytes::copy_from_slice);
        self.exchange
            .write(|out| Outcome { code, data }.encode(out));
    }

    /// The bytes to write now; perhaps none.
    pub fn take_output(&mut self) -> Bytes {
        std::mem::take(&mut self.exchange.output).into()
    }

    /// What was fed beyond the negotiation.
    pub fn into_leftover(self) -> Bytes {
        self.exchange.input.into_rest()
    }
}

/// What a server has said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientEvent {
    /// It offers these. Answer with [`Client::init`].
    Mechanisms(Vec<String>),
    /// Answer with [`Client::respond`].
    Challenge(Bytes),
    /// The exchange is over.
    Outcome {
        /// How it ended.
        code: Code,
        /// The mechanism's last message, such as SCRAM's server signature.
        additional_data: Option<Bytes>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum ClientAwaits {
    Header,
    Mechanisms,
    Verdict,
    Nothing,
}

/// The client's end of the negotiation. Its header is ready to be written from the start.
pub struct Client {
    exchange: Exchange,
    awaits: ClientAwaits,
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    /// A client that has said nothing yet.
    pub fn new() -> Self {
        let output = SASL_HEADER.to_vec();
        Self {
            exchange: Exchange {
                input: Input::default(),
                output,
            },
            awaits: ClientAwaits::Header,
        }
    }

    /// Takes bytes that were read.
    pub fn feed(&mut self, bytes: Bytes) {
        self.exchange.input.push(bytes);
    }

    /// The server's next step; `None` until more is fed.
    pub fn next_event(&mut self) -> Result<Option<ClientEvent>, Error> {
        if self.awaits == ClientAwaits::Header {
            match self.exchange.input.peek_header() {
                None => return Ok(None),
                Some(SASL_HEADER) => self.exchange.input.take(HEADER_BYTES),
                Some(other) => return Err(Error::Header(other)),
            };
            self.awaits = ClientAwaits::Mechanisms;
        }
        if self.awaits == ClientAwaits::Nothing {
            return Ok(None);
        }
        let awaits = &mut self.awaits;
        self.exchange.read(|code, fields| match (code, *awaits) {
            (Some(descriptor::SASL_MECHANISMS), ClientAwaits::Mechanisms) => {
                *awaits = ClientAwaits::Verdict;
                Ok(ClientEvent::Mechanisms(
                    Mechanisms::from_fields(fields)?.mechanisms,
                ))
            }
            (Some(descriptor::SASL_CHALLENGE), ClientAwaits::Verdict) => Ok(
                ClientEvent::Challenge(Challenge::from_fields(fields)?.data.unwrap_or_default()),
            ),
            (Some(descriptor::SASL_OUTCOME), ClientAwaits::Verdict) => {
                *awaits = ClientAwaits::Nothing;
                let Outcome { code, data } = Outcome::from_fields(fields)?;
                Ok(ClientEvent::Outcome {
                    code,
                    additional_data: data,
                })
            }
            _ => out_of_turn(),
        })
    }

    /// Chooses a mechanism. This may be sent before the offer has come.
    pub fn init(&mut self, mechanism: &str, response: Option<&[u8]>, hostname: Option<&str>) {
        let init = Init {
            mechanism: mechanism.into(),
            response: response.map(Bytes::copy_from_slice),
            hostname: hostname.map(String::from),
        };
        self.exchange.write(|out| init.encode(out));
    }

    /// Answers a challenge.
    pub fn respond(&mut self, data: &[u8]) {
        let data = Some(Bytes::copy_from_slice(data));
        self.exchange.write(|out| Response { data }.encode(out));
    }

    /// The bytes to write now; perhaps none.
    pub fn take_output(&mut self) -> Bytes {
        std::mem::take(&mut self.exchange.output).into()
    }

    /// What was fed beyond the negotiation.
    pub fn into_leftover(self) -> Bytes {
        self.exchange.input.into_rest()
    }
}

/// The response of the PLAIN mechanism (RFC 4616).
pub fn plain_response(user: &str, password: &str) -> Vec<u8> {
    format!("\0{user}\0{password}").into_bytes()
}

/// The user and password in a PLAIN response, unless it is malformed or asks to act as another user.
pub fn parse_plain(response: &[u8]) -> Option<(&str, &str)> {
    let (acting_as, credentials) = str::from_utf8(response).ok()?.split_once('\0')?;
    let (user, password) = credentials.split_once('\0')?;
    (acting_as.is_empty() || acting_as == user).then_some((user, password))
}

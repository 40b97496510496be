//! AMQP 1.0 types and state machines, without I/O.
//!
//! - [`Value`] and [`ValueRef`] are the type system, owned and borrowed.
//! - [`MessageView`] reads a message in place; [`Message`] owns one.
//! - [`sasl`] negotiates the protocol header and the login.
//! - [`Connection`] runs sessions and links, for a client or a server alike.
//!
//! Decoding never allocates by a length that the input merely claims, and refuses values nested
//! deeper than [`MAX_DEPTH`]. Section numbers in comments refer to OASIS AMQP 1.0.

#![deny(missing_docs)]

#[macro_use]
mod codec;
pub mod condition;
mod connection;
mod delivery_state;
pub mod descriptor;
mod frame;
mod message;
mod performative;
pub mod sasl;
mod terminus;

pub use codec::{
    ArrayRef, DecodeError, DescribedRef, Descriptor, DescriptorRef, Fields, ListRef, MAX_DEPTH,
    MapRef, Reader, ShortBytes, Value, ValueRef,
};
pub use connection::{
    Config, Connection, DispositionRange, Event, LinkId, Refused, SendOptions, SessionId,
    TransferFrame,
};
pub use delivery_state::{AmqpError, DeliveryState, Outcome, TransactionRequest, TxnId};
pub use frame::{AMQP_HEADER, SASL_HEADER};
pub use message::{Body, Header, Message, MessageView, Properties};
pub use performative::{
    Attach, Begin, Close, Detach, Disposition, End, Flow, Open, Performative, ReceiverSettleMode,
    Role, SenderSettleMode, Transfer,
};
pub use terminus::{Coordinator, Durability, ExpiryPolicy, Source, Target, TargetKind};

//! The engine's own thread, which also serves the sockets without TLS.
//!
//! On the shared pool, each message would wake a second thread only to be handed to the engine, which
//! costs more than reading it. TLS, HTTP and everything else stay on the pool.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

pub(crate) struct EngineThread {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl EngineThread {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("engine")
            .enable_all()
            .build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for EngineThread {
    /// A runtime's own drop would block, which the pool's tasks may not.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

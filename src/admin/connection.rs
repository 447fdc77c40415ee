//! One connection to the admin port, and whether it is idle.

use crate::transport::has_input;
use axum::body::{Body, Bytes};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

pub struct Connection(Mutex<State>);

struct State {
    stream: TcpStream,
    /// Those whose head has come, and whose response has not all been produced.
    requests: usize,
    /// The last write found the socket full, so the end of a response may be waiting.
    is_full: bool,
    /// When it was accepted, or last ended a request.
    idle_since: Instant,
}

/// A connection's socket, for TLS or HTTP to use.
pub struct Socket(pub Arc<Connection>);

/// Keeps a connection from being idle until it is dropped.
pub struct RequestGuard(Arc<Connection>);

/// A response's body, whose request is in progress until the body ends.
pub struct GuardedBody {
    body: Body,
    _guard: RequestGuard,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Arc<Self> {
        let state = State { stream, requests: 0, is_full: false, idle_since: Instant::now() };
        Arc::new(Self(Mutex::new(state)))
    }

    /// Returns since when it has waited for a request, if it does. A partial head does not count as one.
    pub fn idle_since(&self) -> Option<Instant> {
        let state = self.0.lock();
        (state.requests == 0 && !state.is_full).then_some(state.idle_since)
    }

    pub fn has_input(&self) -> bool {
        has_input(&self.0.lock().stream)
    }

    pub fn begin_request(self: &Arc<Self>) -> RequestGuard {
        self.0.lock().requests += 1;
        RequestGuard(self.clone())
    }
}

impl RequestGuard {
    pub fn until_end_of(self, body: Body) -> GuardedBody {
        GuardedBody { body, _guard: self }
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.requests -= 1;
        state.idle_since = Instant::now();
    }
}

impl hyper::body::Body for GuardedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.0.lock().stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.0.0.lock();
        let written = Pin::new(&mut state.stream).poll_write_vectored(context, slices);
        state.is_full = written.is_pending();
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.0.lock().stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.0.lock().stream).poll_shutdown(context)
    }
}

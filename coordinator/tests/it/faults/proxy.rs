//! A connection on loopback that a test can cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard, Weak},
    thread,
};

#[derive(Default)]
struct State {
    far_end: String,
    streams: Vec<TcpStream>,
    /// Requests arrive, and their answers are lost.
    one_way: bool,
}

pub struct FaultyProxy {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl FaultyProxy {
    pub fn to(url: &str) -> FaultyProxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = FaultyProxy {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        proxy.plug_into(url);
        let state = Arc::downgrade(&proxy.state);
        thread::spawn(move || {
            listener.incoming().flatten().try_for_each(|near| connect(near, &state))
        });
        proxy
    }

    /// An empty `url` leaves it unplugged.
    pub fn plug_into(&self, url: &str) {
        self.state().far_end = url.trim_start_matches("http://").into();
    }

    /// Lasts until the next cut.
    pub fn lose_answers(&self) {
        self.state().one_way = true;
    }

    pub fn cut(&self) {
        let mut state = self.state();
        for stream in state.streams.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
        state.one_way = false;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// `None` once the proxy is gone.
fn connect(near: TcpStream, state: &Weak<Mutex<State>>) -> Option<()> {
    let state = state.upgrade()?;
    let mut locked = state.lock().unwrap();
    let Ok(far) = TcpStream::connect(&locked.far_end) else { return Some(()) };
    for (from, to, is_answer) in [(&near, &far, false), (&far, &near, true)] {
        let (mut from, mut to, state) =
            (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
        let _ = to.set_nodelay(true);
        thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                let is_lost = is_answer && state.lock().unwrap().one_way;
                if !is_lost && to.write_all(&buffer[..count]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    locked.streams.extend([near, far]);
    Some(())
}

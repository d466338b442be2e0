//! `top`: a live view of the node.

mod feed;
mod panes;
mod screen;

use std::{
    io::{self, IsTerminal},
    thread,
};

use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
};

use self::{feed::Model, screen::Screen};
use super::{
    daemon::Daemon,
    failure::{Failure, Result},
    output::Output,
};

pub(super) async fn run(daemon: &Daemon, out: &Output) -> Result {
    if out.is_json() || !io::stdout().is_terminal() {
        let message = "top draws on a terminal. In a script, use status, peers, vips or watch";
        return Err(Failure::Usage(message.to_owned()));
    }
    let (model, changes) = watch::channel(Model::fetch(daemon).await?);
    let outcome = tokio::select! {
        outcome = show(changes) => outcome,
        never = feed::follow(daemon, &model) => match never {},
    };
    let restored = ratatui::try_restore();
    (outcome.and(restored))
        .map_err(|error| Failure::Failed(format!("cannot use the terminal: {error}")))
}

async fn show(mut model: watch::Receiver<Model>) -> io::Result<()> {
    // Before the terminal changes, so that no signal leaves it changed.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminal: DefaultTerminal = ratatui::try_init()?;
    let mut input = read_input()?;
    let mut screen = Screen::default();
    loop {
        terminal.draw(|frame| screen.draw(frame, &model.borrow_and_update()))?;
        tokio::select! {
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = model.changed() => {}
            Some(event) = input.recv() => match event? {
                Event::Key(key) if is_quit(key) => return Ok(()),
                Event::Key(key) => screen.press(key.code),
                // A resize needs only the next draw.
                _ => {}
            },
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        code => matches!(code, KeyCode::Char('q' | 'Q') | KeyCode::Esc),
    }
}

/// Reading keys blocks, so it has a thread, which ends with the process.
fn read_input() -> io::Result<mpsc::Receiver<io::Result<Event>>> {
    let (sender, receiver) = mpsc::channel(16);
    thread::Builder::new().spawn(move || while sender.blocking_send(event::read()).is_ok() {})?;
    Ok(receiver)
}

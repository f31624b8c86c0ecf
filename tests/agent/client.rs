//! A client of the session protocol.

use super::support::{Output, Running};
use super::*;

pub struct Client {
    pub running: Running,
    /// Every line so far.
    pub lines: Vec<Value>,
    /// The body of the response to `initialize`.
    pub greeting: Value,
    read: usize,
    requests: usize,
}

impl Client {
    /// An interactive one.
    pub fn start(world: &World, model: &Model, flags: &[&str]) -> Self {
        let mut client = Self::spawn(world, model, flags);
        client.greeting = client.ask("initialize", json!({"cordon": {"interactive": true}}));
        client
    }

    pub fn spawn(world: &World, model: &Model, flags: &[&str]) -> Self {
        let command = world.cordon(["agent", "--input-format", "stream-json"]);
        Self {
            running: model.point(command.args(STREAM).args(flags)).spawn(),
            lines: Vec::new(),
            greeting: Value::Null,
            read: 0,
            requests: 0,
        }
    }

    pub fn send(&mut self, line: Value) {
        self.running.send(format!("{line}\n"));
    }

    /// The first line from this index on that `fits`.
    #[track_caller]
    pub fn find(&mut self, from: usize, fits: impl Fn(&Value) -> bool) -> Value {
        for index in from.. {
            if index == self.lines.len() {
                let output = self.running.wait_for_after(self.read, "\n");
                let line = output[self.read..].lines().next().unwrap();
                self.read += line.len() + 1;
                self.lines.push(serde_json::from_str(line).unwrap());
            }
            if fits(&self.lines[index]) {
                return self.lines[index].clone();
            }
        }
        unreachable!()
    }

    /// The next line of this type or subtype.
    #[track_caller]
    pub fn next(&mut self, kind: &str) -> Value {
        self.find(self.lines.len(), |line| {
            line["type"] == kind || line["subtype"] == kind
        })
    }

    /// Gives the request's id.
    pub fn request(&mut self, subtype: &str, mut request: Value) -> usize {
        self.requests += 1;
        request["subtype"] = subtype.into();
        self.send(
            json!({"type": "control_request", "request_id": self.requests, "request": request}),
        );
        self.requests
    }

    #[track_caller]
    pub fn response(&mut self, id: usize) -> Value {
        self.find(0, |line| line["response"]["request_id"] == id)["response"].take()
    }

    #[track_caller]
    pub fn ask(&mut self, subtype: &str, request: Value) -> Value {
        let id = self.request(subtype, request);
        let mut response = self.response(id);
        assert_eq!(response["subtype"], "success", "{subtype}: {response}");
        response["response"].take()
    }

    /// The request fails, with these words.
    #[track_caller]
    pub fn is_refused(&mut self, subtype: &str, request: Value, why: &str) {
        let id = self.request(subtype, request);
        let response = self.response(id);
        assert!(
            response["error"]
                .as_str()
                .is_some_and(|error| error.contains(why)),
            "{subtype}: {response}"
        );
    }

    /// The prompt is its own uuid.
    pub fn say(&mut self, prompt: &str) {
        self.send(
            json!({"type": "user", "uuid": prompt, "message": {"role": "user", "content": prompt}}),
        );
    }

    /// Gives the `result` line.
    #[track_caller]
    pub fn turn(&mut self, prompt: &str) -> Value {
        self.say(prompt);
        self.next("result")
    }

    /// Answers the session's next request, and gives it.
    #[track_caller]
    pub fn answer(&mut self, response: Value) -> Value {
        let mut asked = self.next("control_request");
        let response =
            json!({"subtype": "success", "request_id": asked["request_id"], "response": response});
        self.send(json!({"type": "control_response", "response": response}));
        asked["request"].take()
    }

    #[track_caller]
    pub fn finish(self, model: &Model) -> Output {
        let output = self.running.wait().ok();
        model.finished();
        output
    }
}

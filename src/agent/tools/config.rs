//! `Config`. It writes no file: what it sets lasts for this session, and can loosen nothing.

use anyhow::{Context as _, anyhow};
use serde_json::{Value, json};

use super::{Call, Output};
use crate::agent::Agent;
use crate::{control, lock};

const MODEL: &str = "model";
const MODE: &str = "permissions.defaultMode";

impl Agent<'_> {
    pub(super) fn configure(&self, call: &Call) -> anyhow::Result<Output> {
        let (setting, value) = (call.text("setting").trim(), &call.input["value"]);
        if value.is_null() {
            let value = self.setting(setting)?;
            let said = format!("{setting} = {value}");
            return Ok(Output::text(said).with(
                json!({"success": true, "operation": "get", "setting": setting, "value": value}),
            ));
        }
        // The supervisor refuses any other setting than these two, and logs that.
        self.session.supervisor.call_with(
            "agent.maySet",
            json!({"setting": setting}),
            &[],
            &self.cancel,
        )?;
        let (before, name) = (
            self.setting(setting)?,
            value.as_str().context("the value must be a string")?,
        );
        if setting == MODEL {
            control::set_model(self.session, &json!({"model": name}))
                .map_err(|why| anyhow!(why))?;
            lock(&self.state).model = self.session.model();
        } else {
            self.tighten_mode(name)?;
        }
        let now = self.setting(setting)?;
        Ok(Output::text(format!("{setting} = {now}, for the rest of this session")).with(json!({
            "success": true, "operation": "set", "setting": setting, "previousValue": before, "newValue": now,
        })))
    }

    fn setting(&self, name: &str) -> anyhow::Result<Value> {
        match name {
            MODEL => Ok(lock(&self.state).model.as_str().into()),
            MODE => Ok(self.session.refresh_mode()?.into()),
            _ => self.session.supervisor.call(
                "agent.setting",
                json!({"setting": name}),
                &self.cancel,
            ),
        }
    }
}

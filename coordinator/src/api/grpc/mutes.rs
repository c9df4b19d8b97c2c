//! The service behind `coordinator mute`, `unmute` and `mutes`.

use primfleet_model::Mute;
use primfleet_proto::{
    self as proto, ListMutesRequest, MuteList, RemoveMuteRequest, Wire, mutes_server,
};
use tonic::Request;

use super::{Answer, answer};
use crate::{api::access::Caller, workflows::gate::Mutes};

#[tonic::async_trait]
impl mutes_server::Mutes for Mutes {
    async fn add_mute(&self, request: Request<proto::Mute>) -> Answer<MuteList> {
        let by = Caller::of(&request).name(&request.get_ref().by);
        let added = self.add(Mute { by, ..Wire::from_wire(request.into_inner()) }).await;
        answer(added.map(|(mute, note)| list(vec![mute], note)))
    }

    async fn remove_mute(&self, request: Request<RemoveMuteRequest>) -> Answer<MuteList> {
        let by = Caller::of(&request).name(&request.get_ref().by);
        let RemoveMuteRequest { suite, cases, .. } = request.into_inner();
        answer(self.remove(&suite, cases, by).await.map(|mute| list(vec![mute], None)))
    }

    async fn list_mutes(&self, request: Request<ListMutesRequest>) -> Answer<MuteList> {
        answer(self.list(&request.get_ref().suite).await.map(|mutes| list(mutes, None)))
    }
}

fn list(mutes: Vec<Mute>, note: Option<String>) -> MuteList {
    MuteList { mutes: mutes.into_wire(), notes: Vec::from_iter(note) }
}

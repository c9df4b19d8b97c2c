//! The service behind `coordinator nightly`, `findings` and `accept`.

use std::sync::Arc;

use primfleet_proto::{
    AcceptRequest, FindingList, ListFindingsRequest, ListNightsRequest, Night, NightList,
    NightRequest, StartNightRequest, StartedNight, nights_server::Nights,
};
use tonic::Request;

use super::{Answer, answer};
use crate::{coordinator::Coordinator, nightly::OPEN};

pub struct NightsService(pub Arc<Coordinator>);

#[tonic::async_trait]
impl Nights for NightsService {
    async fn start_night(&self, request: Request<StartNightRequest>) -> Answer<StartedNight> {
        let StartNightRequest { suite, base } = request.into_inner();
        answer(self.0.begin_night(&suite, Some(&base)).await.map(|night| StartedNight { night }))
    }

    async fn accept_findings(&self, request: Request<AcceptRequest>) -> Answer<FindingList> {
        answer(self.0.accept(request.into_inner()).await.map(|findings| FindingList { findings }))
    }

    async fn get_night(&self, request: Request<NightRequest>) -> Answer<Night> {
        answer(self.0.night(request.get_ref().night).await)
    }

    async fn list_nights(&self, request: Request<ListNightsRequest>) -> Answer<NightList> {
        answer(self.0.nights(request.into_inner()).await)
    }

    async fn list_findings(&self, request: Request<ListFindingsRequest>) -> Answer<FindingList> {
        let ListFindingsRequest { suite, all } = request.into_inner();
        let findings = self.0.findings(&suite, (!all).then_some(OPEN)).await;
        answer(findings.map(|findings| FindingList { findings }))
    }
}

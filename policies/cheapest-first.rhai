// Boots the flavor that costs least for each CPU that will be used, however slow or wasteful it is.
fn score(request, offer, time) {
    let used = min(offer.cpus, request.count * request.cpus);
    -offer.price / used
}

// A flavor that has a price is booted only for work that has waited for half an hour, or that needs a GPU.
fn allow(request, offer, time) {
    offer.price == 0 || request.waited_hours >= 0.5 || request.gpus > 0
}

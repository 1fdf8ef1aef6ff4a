// By day small work goes first in its group's queue, and at night and on weekends bulk work does. Hours are in UTC.
fn order(request, time) {
    let is_night = time.hour >= 19 || time.hour < 6 || time.weekday >= 6;
    let is_bulk = request.count * request.cpus >= 100;
    if is_bulk == is_night { 1 } else { 0 }
}

package meta

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// timeLayouts are the spellings of a moment, each of which can mean one thing only.
// They are listed because a parser that guesses reads "9am" or "10:00 -05" as some other time.
var timeLayouts = sync.OnceValue(func() []string {
	layouts := []string{time.UnixDate, time.ANSIC, "20060102150405", "200601021504"}
	for _, date := range []string{"2006-1-2", "20060102", "2006/1/2", "2006.1.2", "2 Jan 2006", "2-Jan-2006", "Jan 2 2006", "Mon 2 Jan 2006", "Mon 2006-1-2"} {
		for _, clock := range []string{"", "T15:04:05", " 15:04:05", "T15:04", " 15:04", "T15", " 15", "T150405", "T1504", " 3:04:05PM", " 3:04PM", " 3PM"} {
			zones := []string{"", " Z07:00", " Z0700", " Z07", " Z0700 MST", " MST"}
			if strings.Contains(clock, "04") { // elsewhere -05 could be meant as an hour or a minute
				zones = append(zones, "Z07:00", "Z0700", "Z07")
			}
			for _, zone := range zones {
				layouts = append(layouts, date+clock+zone)
			}
		}
	}
	return layouts
})

var (
	unixSeconds = regexp.MustCompile(`^\d{10}(\.\d{1,9})?$`)
	unixMillis  = regexp.MustCompile(`^\d{13}$`)
	spellings   = strings.NewReplacer(", ", " ", "_", "T", " AM", "AM", " PM", "PM", "GMT", "UTC")
)

// ParseTime reads a moment: a date, perhaps with a time and a zone, or an age. With no zone it is in now's.
func ParseTime(text string, now time.Time) (time.Time, error) {
	upper := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	// A bare 0 may mean the beginning as well as now.
	if age, err := ParseDuration(strings.TrimSuffix(upper, " AGO")); err == nil && upper != "0" {
		return now.Add(-age), nil
	}
	switch year, month, day := now.Date(); {
	case upper == "NOW":
		return now, nil
	case upper == "TODAY":
		return time.Date(year, month, day, 0, 0, 0, 0, now.Location()), nil
	case upper == "YESTERDAY":
		return time.Date(year, month, day-1, 0, 0, 0, 0, now.Location()), nil
	case unixSeconds.MatchString(upper):
		return afterEpoch(upper + "s")
	case unixMillis.MatchString(upper):
		return afterEpoch(upper + "ms")
	}
	upper = spellings.Replace(upper)
	for _, layout := range timeLayouts() {
		moment, err := time.ParseInLocation(layout, upper, now.Location())
		if err != nil {
			continue
		}
		// Go makes up a zone for an abbreviation that it does not know.
		if zone := moment.Location(); zone != now.Location() && zone != time.UTC && !strings.Contains(layout, "Z07") {
			return moment, errcode.Invalid.New("the zone in %q is ambiguous; give it as an offset such as -05:00", text)
		}
		return time.Unix(0, UnixNano(moment)), nil
	}
	return time.Time{}, errcode.Invalid.New("%q is not a time such as 2027-01-02, 2027-01-02T15:04:05Z or an age such as 10m", text)
}

func afterEpoch(length string) (time.Time, error) {
	elapsed, err := ParseDuration(length)
	return time.Unix(0, int64(elapsed)), err
}

// UnixNano returns the nearest moment that Unix nanoseconds can hold.
func UnixNano(moment time.Time) int64 { return int64(moment.Sub(time.Unix(0, 0))) }

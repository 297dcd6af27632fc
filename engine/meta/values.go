package meta

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/araddon/dateparse"
	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

// ParseNumber reads a record number, an offset or a count.
func ParseNumber(text string) (uint64, error) {
	number, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, errcode.Invalid.New("%q is not a whole number", text)
	}
	return number, nil
}

// ParseSize reads a size such as 10GiB, 500MB or 1g.
func ParseSize(text string) (uint64, error) {
	size, err := humanize.ParseBytes(text)
	// The library drops commas, which would make 1,5GB ten times too much.
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errcode.Invalid.New("%q is not a size such as 10GiB, 500MB or 1g", text)
	}
	return size, nil
}

// ParseDuration reads a length of time such as 90s, 12h or 7d.
func ParseDuration(text string) (time.Duration, error) {
	duration, err := str2duration.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || duration < 0 {
		return 0, errcode.Invalid.New("%q is not a length of time such as 90s, 12h or 7d", text)
	}
	return duration, nil
}

var (
	shortNumber = regexp.MustCompile(`^\d{1,7}$`)
	endsInUTC   = regexp.MustCompile(`(Z|UTC|GMT)$`)
	word        = regexp.MustCompile(`\pL+`)
)

// ParseTime reads a moment: a date, perhaps with a time and a zone, or an age. With no zone it is in now's.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if age, err := ParseDuration(text); err == nil {
		return now.Add(-age), nil
	}
	upper := strings.ToUpper(strings.TrimSpace(text))
	if moment, err := time.Parse(time.RFC3339Nano, strings.Replace(upper, " ", "T", 1)); err == nil {
		return clampTime(moment), nil
	}
	location := now.Location()
	if endsInUTC.MatchString(upper) { // the library ignores a zone after a bare date
		location = time.UTC
	}
	moment, err := parseDate(upper, location)
	if err != nil || shortNumber.MatchString(upper) || moment.Year() == 0 || hasStrayWord(upper, moment) {
		return moment, errcode.Invalid.New("%q is not a time such as 2027-01-02, 2027-01-02T15:04:05Z or an age such as 10m", text)
	}
	// Go takes a zone abbreviation that it does not know for UTC.
	if zone, offset := moment.Zone(); offset == 0 && moment.Location() != now.Location() && zone != "" && zone != "UTC" && zone != "GMT" {
		return moment, errcode.Invalid.New("the zone in %q is ambiguous; give it as an offset such as -05:00", text)
	}
	return clampTime(moment), nil
}

// hasStrayWord reports whether text has a word that is no part of the moment. The library skips those, be they "noon" or a zone.
func hasStrayWord(text string, moment time.Time) bool {
	known := strings.Fields(strings.ToUpper(moment.Format("Jan January Mon Monday PM MST")) + " T Z UTC GMT ST ND RD TH")
	return slices.ContainsFunc(word.FindAllString(text, -1), func(w string) bool { return !slices.Contains(known, w) })
}

func parseDate(text string, zone *time.Location) (moment time.Time, err error) {
	defer func() {
		if recover() != nil { // the library indexes past the end of some malformed dates
			err = errcode.Invalid
		}
	}()
	if _, err := dateparse.ParseStrict(text); err != nil { // refuses 01/02/2027
		return moment, err
	}
	return dateparse.ParseIn(text, zone)
}

// UnixNano returns the nearest moment that Unix nanoseconds can hold.
func UnixNano(moment time.Time) int64 { return int64(moment.Sub(time.Unix(0, 0))) }

func clampTime(moment time.Time) time.Time { return time.Unix(0, UnixNano(moment)) }

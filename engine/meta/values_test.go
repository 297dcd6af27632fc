package meta

import (
	"errors"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

var now = time.Date(2027, 6, 1, 12, 0, 0, 0, time.FixedZone("CET", 3600))

func TestParseTime(t *testing.T) {
	for want, texts := range map[string][]string{
		"2027-01-01T23:00:00Z": {"2027-01-02", "20270102", "2 jan 2027", "Jan 2, 2027", "2027-01-02 00:00 CET"},
		"2027-01-02T14:04:00Z": {
			"2027-01-02 15:04", "2027-01-02T15:04", "2027-01-02t15:04:00", "2027-01-02t14:04:00z", "2027-01-02 14:04Z", "2027-01-02T14:04Z",
			"2027-01-02 14:04 utc", "2027-01-02T09:04-05:00", "2027-01-02 09:04:00 -0500", "2027-01-02T16:04:00+02", "Sat Jan  2 14:04:00 UTC 2027",
		},
		"2027-01-02T20:00:00Z": {
			"2027-01-02 9pm", "2027-01-02 9:00 PM", "2027-01-02 21", "2027-01-02T21", "2027-01-02_21:00", "2027-01-02 15:00 -05", "20270102T200000Z",
			"Sat, 02 Jan 2027 20:00:00 GMT", "2027-01-02 15:00:00 -0500 EST", "1798920000", "1798920000000", "2027-1-2  21:00\r\n",
		},
		"2027-01-02T20:00:00.5Z": {"1798920000.5", "2027-01-02 21:00:00.500"},
		"2027-06-01T11:00:00Z":   {"now", "0s"},
		"2027-05-31T23:00:00Z":   {"Today"},
		"2027-05-30T23:00:00Z":   {"yesterday"},
		"2027-01-02T00:00:00Z":   {"2027-01-02 utc"},
		"2027-06-01T10:50:00Z":   {"10m", "10M", "600s", "10 m", "10min", "10 minutes ago"},
		"2027-05-25T11:00:00Z":   {"7d", "1w", "7 Days", "168hrs"},
	} {
		for _, text := range texts {
			if got, err := ParseTime(text, now); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
				t.Errorf("%q is %v, %v; want %s", text, got.UTC(), err, want)
			}
		}
	}
	for _, text := range []string{
		"", "10", "2027", "-5m", "soon", "15:04", "01/02/2027", "1.2.27", "01-02-03", "2027-02-30", "2027-01-02 25:00", "2027-01-02 15:04 EST",
		"2027-01-02T15:04:05 IST", "2027-01-02 noon", "2027-01-02 EST", "2027-01-02 15:04:05 nonsense", "1.5", "999999999999d",
		"0", "2027-01-02 09.30", "2027-01-02 10:00 +5", "2027-01-02 10:00 UTC+2", "2027-01-02 10:00 GMT+2", "2027-01-02T10:00:00 01:00", "2027-01-02-09",
		"2027-01-02T10-05", "2 Jan 27", "1 month", "9999999999",
	} {
		if got, err := ParseTime(text, now); !errors.Is(err, errcode.Invalid) {
			t.Errorf("%q is %v, %v; want it refused", text, got, err)
		}
	}
}

func TestRetainAgeIsNeverTakenForMinutesByMistake(t *testing.T) {
	for text, want := range map[string]string{"6M": "", "6 M": "", "6mo": "", "6 months": "", "6m": "6m", "6 MIN": "6m", "1H30M": "1h30m", "7 days": "7d"} {
		var s Settings
		if err := s.Set("retain.age", text, false, tlog.LatestVersion); s.Get("retain.age") != want || errors.Is(err, errcode.Invalid) != (want == "") {
			t.Errorf("%q is %q, %v; want %q", text, s.Get("retain.age"), err, want)
		}
	}
}

func FuzzTime(f *testing.F) {
	f.Add("2027-01-02 15:04:05.5 +01:00")
	f.Add("1d12h")
	f.Fuzz(func(t *testing.T, text string) {
		moment, err := ParseTime(text, now)
		if err != nil {
			return
		}
		if again, err := ParseTime(moment.UTC().Format(time.RFC3339Nano), now); err != nil || !again.Equal(moment) {
			t.Fatalf("%q is %v, which reads back as %v, %v", text, moment, again, err)
		}
	})
}

// FuzzSetting checks that a value is refused and changes nothing, or is shown in a form that means the same.
func FuzzSetting(f *testing.F) {
	for _, value := range []string{"10GiB", "1.5g", "1,5GB", "90s", "7D", "0", "LINES", "5", ""} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range SettingNames() {
			var set, again Settings
			err := set.Set(name, value, false, tlog.LatestVersion)
			if err == nil {
				err = again.Set(name, set.Get(name), false, tlog.LatestVersion)
			} else if errors.Is(err, errcode.Invalid) {
				err = nil
			}
			if err != nil || set != again {
				t.Fatalf("%s=%q gives %+v, then %+v, %v", name, value, set, again, err)
			}
		}
	})
}

package meta

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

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

// unitWord matches a unit that is spelled out, and captures its letter.
var unitWord = regexp.MustCompile(`(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?|(d)ays?|(w)eeks?`)

// ParseDuration reads a length of time such as 90s, 12h or 7 days.
func ParseDuration(text string) (time.Duration, error) {
	short := unitWord.ReplaceAllString(strings.ToLower(text), "$1$2$3$4$5")
	duration, err := str2duration.ParseDuration(strings.ReplaceAll(short, " ", ""))
	if err != nil || duration < 0 {
		return 0, errcode.Invalid.New("%q is not a length of time such as 90s, 12h or 7d", text)
	}
	return duration, nil
}

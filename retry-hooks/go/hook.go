// Package retryscope is the hook for Go. ../README.md describes its questions and its notes.
//
// Package time imports it, so it can use little of the standard library.
package retryscope

import (
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	millisecond  = 1_000_000
	shortestWait = 10 * millisecond
	longestWait  = 2_000_000_000 * millisecond
	mostFrames   = 32
	longestText  = 1000
	roomInNote   = 3800
)

var (
	folder, _ = syscall.Getenv("RETRYSCOPE_CONTROL")
	asking    sync.Mutex
	// The date is put back after each test, since peers may check it.
	skippedInTest int64
)

// Test is what RunTest needs of a *testing.T.
type Test interface {
	Name() string
	Failed() bool
	Error(args ...any)
	SkipNow()
}

// IsControlled says whether retryscope runs this program.
func IsControlled() bool {
	return folder != "" && syscall.Access(folder+"/alive", 0) == nil
}

// TakeTurn waits until this process has the turn, which it keeps for TestMain too. It says whether tests take turns.
func TakeTurn(program string) bool {
	if IsControlled() && strings.HasSuffix(program, ".test") {
		ask("turn", "", "", false)
	}
	return IsControlled()
}

// SkippedInTest is by how many nanoseconds the date is put forward.
func SkippedInTest() int64 {
	return atomic.LoadInt64(&skippedInTest)
}

func field(text string) string {
	if len(text) > longestText {
		text = text[:longestText]
	}
	return strings.NewReplacer("\t", " ", "\n", " ").Replace(text)
}

// ask gives the answer, or otherwise if there is nobody to ask.
func ask(verb, first, second string, otherwise bool) bool {
	asking.Lock()
	defer asking.Unlock()
	pid := strconv.Itoa(syscall.Getpid())
	questions, err := syscall.Open(folder+"/questions", syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return otherwise
	}
	_, err = syscall.Write(questions, []byte(pid+"\t"+verb+"\t"+field(first)+"\t"+field(second)+"\n"))
	syscall.Close(questions)
	for ; err == nil && IsControlled(); syscall.Nanosleep(&syscall.Timespec{Nsec: millisecond}, nil) {
		if answers, missing := syscall.Open(folder+"/"+pid, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); missing == nil {
			defer syscall.Close(answers)
			var answer [1]byte
			for err = syscall.EINTR; err == syscall.EINTR; {
				_, err = syscall.Read(answers, answer[:])
			}
			return answer[0] == 'y' || answer[0] == 0 && otherwise
		}
	}
	return otherwise
}

// Shortener gives the function that says how long a wait really takes. What it leaves out is added to skipped.
func Shortener(skipped *int64) func(int64) int64 {
	waits, _ := syscall.Getenv("RETRYSCOPE_WAITS")
	return func(asked int64) int64 {
		if waits != "ask" || asked < shortestWait || asked > longestWait {
			return asked
		}
		var callers [8]uintptr
		var place uint64
		for _, caller := range callers[:runtime.Callers(2, callers[:])] {
			place = place*31 + uint64(caller)
		}
		if !ask("wait", strconv.FormatInt(asked/1000, 10), strconv.FormatUint(place, 36), false) {
			return asked
		}
		atomic.AddInt64(skipped, asked-millisecond)
		atomic.AddInt64(&skippedInTest, asked-millisecond)
		return millisecond
	}
}

// RunTest runs a top-level test when it has its turn. A panic fails only that test.
func RunTest(test Test, body func()) {
	scope, _ := syscall.Getwd()
	if !IsControlled() {
		body()
		return
	}
	if !ask("wants", scope, test.Name(), true) {
		test.SkipNow()
	}
	if ask("begin", scope, test.Name(), false) {
		defer func() {
			outcome := "passed"
			if thrown := recover(); thrown != nil {
				report(thrown)
				test.Error("panic:", thrown)
			}
			if test.Failed() {
				outcome = "failed"
			}
			ask("end", outcome, "", false)
			atomic.StoreInt64(&skippedInTest, 0)
		}()
	}
	body()
}

// report sends a note of a panic, with the frames that are not the standard library's.
func report(thrown any) {
	var callers [mostFrames]uintptr
	_, own, _, _ := runtime.Caller(0)
	library, listed := strings.TrimSuffix(own, "internal/retryscope/hook.go"), ""
	for frames, more := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])]), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		item := ",[" + strconv.QuoteToASCII(frame.Function) + "," + strconv.QuoteToASCII(frame.File) + "," + strconv.Itoa(frame.Line) + "]"
		if (library == "" || !strings.HasPrefix(frame.File, library)) && len(listed)+len(item) < roomInNote {
			listed += item
		}
	}
	kind := `"panic","fault":false`
	if _, isFault := thrown.(runtime.Error); isFault {
		kind = `"runtime.Error","fault":true`
	}
	syscall.Access(`/dev/null/retryscope/1/x0000000000000000{"type":`+kind+`,"frames":[`+strings.TrimPrefix(listed, ",")+"]}", 0)
}

package depot

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math/rand"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const routes, billing = "http://127.0.0.1:8081", "https://127.0.0.1:8443"

type failure struct {
	status     int
	retryAfter time.Duration
}

var client = func() *http.Client {
	certificate, _ := os.ReadFile(os.Getenv("CERT"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
}()

func send(method, url, body, key string) *failure {
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	if key != "" {
		request.Header.Set("Idempotency-Key", key)
	}
	reply, err := client.Do(request)
	if err != nil {
		return &failure{}
	}
	defer reply.Body.Close()
	io.Copy(io.Discard, reply.Body)
	if seconds, _ := strconv.Atoi(reply.Header.Get("Retry-After")); reply.StatusCode != 200 {
		return &failure{reply.StatusCode, time.Duration(seconds) * time.Second}
	}
	return nil
}

type policy struct {
	attempts, givesUpOn int
	wait                time.Duration
	heeds               bool
}

var usual = policy{4, 403, 40 * time.Millisecond, true}

func (p policy) retry(work func() *failure) *failure {
	for attempt := 1; ; attempt++ {
		failed := work()
		if failed == nil || attempt == p.attempts || failed.status == p.givesUpOn {
			return failed
		}
		if p.heeds && failed.retryAfter > p.wait {
			p.wait = failed.retryAfter
		}
		time.Sleep(p.wait)
		p.wait *= 2
	}
}

func track() *failure {
	return policy{0, 403, 500 * time.Millisecond, true}.retry(func() *failure { return send("GET", routes+"/track", "", "") })
}

func weigh() (failed *failure) {
	for attempt := 0; attempt < 5; attempt++ {
		if failed = send("GET", routes+"/weight", "", ""); failed == nil || failed.status != 0 {
			break
		}
	}
	return failed
}

func signIn() *failure {
	return policy{6, -1, usual.wait, true}.retry(func() *failure { return send("GET", routes+"/session", "", "") })
}

func dispatch(waiting ...int) *failure {
	for ; len(waiting) > 0; waiting = waiting[1:] {
		if failed := send("PUT", fmt.Sprint(routes, "/van?parcel=", waiting[0]), "", ""); failed != nil && failed.status != 0 {
			return failed
		} else if failed != nil {
			waiting = append(waiting, waiting[0])
			time.Sleep(usual.wait)
		}
	}
	return nil
}

func settle() *failure {
	for steps := []string{"/open", "/close"}; len(steps) > 0; {
		if failed := send("PUT", billing+steps[0], "", ""); failed == nil {
			steps = steps[1:]
		} else if failed.status != 0 {
			return failed
		} else {
			<-time.After(time.Second)
		}
	}
	return nil
}

func newKey() string { return fmt.Sprint(rand.Uint64()) }

func bill(key func() string) *failure {
	return usual.retry(func() *failure { return send("POST", billing+"/bills", "7", key()) })
}

func scan(label io.Reader) *failure {
	return usual.retry(func() *failure {
		text, _ := io.ReadAll(label)
		return send("PUT", routes+"/labels", string(text), "")
	})
}

func fileManifest() *failure {
	return usual.retry(func() *failure {
		manifest, _ := syscall.Open("go.mod", syscall.O_RDONLY, 0)
		failed := send("PUT", routes+"/manifest", "parcels", "")
		if failed == nil {
			syscall.Close(manifest)
		}
		return failed
	})
}

func countShelves() *failure {
	shelves, err := net.Dial("tcp", "127.0.0.1:8080")
	if err != nil {
		return &failure{}
	}
	defer shelves.Close()
	for reply, replies := "-LOADING", bufio.NewReader(shelves); strings.HasPrefix(reply, "-LOADING"); {
		shelves.SetDeadline(time.Now().Add(2 * time.Second))
		io.WriteString(shelves, "*1\r\n$6\r\nDBSIZE\r\n")
		if reply, err = replies.ReadString('\n'); err != nil {
			return &failure{}
		}
	}
	return nil
}

func tariff() *failure {
	for {
		failed := send("GET", billing+"/tariff", "", "")
		if failed == nil || failed.status != 429 {
			return failed
		}
		time.Sleep(failed.retryAfter)
	}
}

func locate() *failure {
	return policy{4, 403, usual.wait, false}.retry(func() *failure { return send("GET", routes+"/place", "", "") })
}

func book() *failure {
	reasons := map[int][]string{429: {"busy"}, 503: {"down"}, 403: {"barred"}}
	return usual.retry(func() *failure {
		failed := send("PUT", routes+"/slot", "", "")
		if failed != nil {
			fmt.Println(reasons[failed.status][0])
		}
		return failed
	})
}

func listVans(onAttempt func()) *failure {
	return usual.retry(func() *failure {
		onAttempt()
		return send("GET", routes+"/vans", "", "")
	})
}

func awaitGate() *failure {
	deadline, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for {
		failed := send("GET", routes+"/gate", "", "")
		if failed == nil || failed.status == 403 {
			return failed
		}
		select {
		case <-deadline.Done():
			return failed
		case <-time.After(time.Second):
		}
	}
}

func notify(count int) {
	for ; count > 0; count-- {
		send("POST", routes+"/news", "left", "")
	}
}

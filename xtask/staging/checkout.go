// The checkout: Go's net/http, with pooled connections. It passes trace headers on unchanged.
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net/http"
	"os"
	"time"
)

const callHeader = "X-Staging-Call"

var (
	orders = os.Getenv("UPSTREAM")
	// Idle connections are dropped before the JVM drops them, or the transport would retry without a line in the log.
	client = http.Client{Timeout: 4 * time.Second, Transport: &http.Transport{IdleConnTimeout: 15 * time.Second}}
)

type reply struct {
	status int
	text   []byte
}

func journal(format string, fields ...any) {
	fmt.Printf("%.3f %s\n", float64(time.Now().UnixMilli())/1000, fmt.Sprintf(format, fields...))
}

func send(method, path string, header http.Header, body []byte) (reply, error) {
	request, err := http.NewRequest(method, "http://"+orders+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	for _, name := range []string{callHeader, "Authorization", "Traceparent"} {
		if value := header.Get(name); value != "" {
			request.Header.Set(name, value)
		}
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, text}, err
}

func attempt(number int, method, path string, header http.Header, body []byte) reply {
	answer, err := send(method, path, header, body)
	result := fmt.Sprint(answer.status)
	if err != nil {
		answer, result = reply{http.StatusServiceUnavailable, []byte("orders are unavailable")}, "error"
	}
	journal("out %s %s %d %s %s", header.Get(callHeader), orders, number, result, path)
	return answer
}

func policy() (attempts int, firstWait time.Duration) {
	text, err := os.ReadFile(os.Getenv("CONTROL"))
	if err == nil {
		_, err = fmt.Sscan(string(text), &attempts, &firstWait)
	}
	if err != nil {
		log.Fatal(err)
	}
	return attempts, firstWait * time.Millisecond
}

func askOrders(request *http.Request, path string) reply {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return reply{http.StatusBadRequest, nil}
	}
	attempts, wait := policy()
	for number := 1; ; number++ {
		answer := attempt(number, request.Method, path, request.Header, body)
		if answer.status < 500 || number >= attempts {
			return answer
		}
		time.Sleep(time.Duration(float64(wait) * (0.5 + rand.Float64())))
		wait *= 2
	}
}

func serve(writer http.ResponseWriter, request *http.Request) {
	journal("in %s %s", request.Header.Get(callHeader), request.URL.Path)
	var answer reply
	switch path := request.URL.Path; path {
	case "/healthz":
		answer = reply{http.StatusOK, []byte("ok")}
	case "/quote":
		answer = askOrders(request, "/rates")
	default:
		answer = askOrders(request, path)
	}
	writer.WriteHeader(answer.status)
	writer.Write(answer.text)
}

func main() {
	go func() {
		for range time.Tick(2 * time.Second) {
			attempt(1, http.MethodGet, "/healthz", http.Header{callHeader: {"health"}}, nil)
		}
	}()
	log.Fatal(http.ListenAndServe(os.Getenv("LISTEN"), http.HandlerFunc(serve)))
}

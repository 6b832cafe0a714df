services:
  - scheme: turnlog
    type: session
    class: turnlog.producers.adk.TurnlogSessionService

openapi: 3.1.0
info:
  title: LRP sidecar
  version: "1"
  description: |
    A router asks which of its targets should serve a request. Only the fields that bear on the
    decision are listed; any other is ignored. An optional field may also be null.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://127.0.0.1:18093
tags:
  - {name: routing, description: On --port.}
  - {name: admin, description: On --admin-port.}
paths:
  /route:
    post:
      operationId: route
      tags: [routing]
      summary: Choose a target and its fallbacks
      parameters:
        - name: x-lrp-workload
          in: header
          description: Takes the place of `context.claimedWorkload`.
          schema: {type: string}
      security: [{secret: []}]
      requestBody: {$ref: "#/components/requestBodies/Route"}
      responses:
        "200":
          description: The decision.
          content: {application/json: {schema: {$ref: "#/components/schemas/Reply"}}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "408": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "422": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Error"}
        "500": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Error"}
  /explain:
    post:
      operationId: explain
      tags: [routing]
      summary: Say what /route would decide, and why
      description: Changes no state. 404 without --enable-admin.
      security: [{secret: []}]
      requestBody: {$ref: "#/components/requestBodies/Route"}
      responses:
        "200":
          description: The decision and the numbers behind it.
          content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/Error"}
        "408": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "422": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Error"}
        "500": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Error"}
  /feedback:
    post:
      operationId: feedback
      tags: [routing]
      summary: Report who served a call, and how fast
      description: A retry with the same requestId, target and status is counted once.
      security: [{secret: []}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Feedback"}}}
      responses:
        "204": {description: Accepted.}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "408": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "500": {$ref: "#/components/responses/Error"}
  /admin/reload:
    servers: &admin [{url: "http://127.0.0.1:18094"}]
    post:
      operationId: reload
      tags: [admin]
      summary: Read the bundle and the configuration again, in all workers
      description: On failure the old policy stays. 404 without --enable-admin.
      security: [{secret: []}]
      responses:
        "200":
          description: The version of the bundle that now serves.
          content:
            application/json:
              schema:
                type: object
                required: [version]
                properties:
                  version: {type: string}
                  versions:
                    type: object
                    description: With several policies, each one's by its group.
                    additionalProperties: {type: string}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/Error"}
  /healthz:
    servers: *admin
    get:
      operationId: health
      tags: [admin]
      summary: Whether the process answers
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
  /readyz:
    servers: *admin
    get:
      operationId: readiness
      tags: [admin]
      summary: Whether a worker is serving a bundle
      responses:
        "200":
          description: Ready.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        "503":
          description: No worker has a bundle, or the service is stopping.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
  /metrics:
    servers: *admin
    get:
      operationId: metrics
      tags: [admin]
      summary: Prometheus metrics of all workers
      responses:
        "200":
          description: The text exposition format.
          content: {text/plain: {schema: {type: string}}}
components:
  securitySchemes:
    secret:
      type: apiKey
      in: header
      name: X-LRP-Auth
      description: The value of LRP_POLICY_AUTH_HEADER in the service's environment.
  requestBodies:
    Route:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Route"}
          example:
            group: chat
            targets:
              - {provider: synthetic, model: cheap, inputPricePerMillionUsd: 0.1, outputPricePerMillionUsd: 0.1}
              - {provider: synthetic, model: strong, inputPricePerMillionUsd: 1, outputPricePerMillionUsd: 1}
            request: {raw: {messages: [{role: user, content: "What is 17 plus 26?"}]}}
            detail: true
  responses:
    Unauthorized:
      description: The secret is missing or wrong. There is no body.
    Error:
      description: The code says what went wrong.
      headers:
        X-LRP-Error:
          description: The cause in words. It never quotes the request.
          schema: {type: string}
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                enum: [invalid_request, unknown_group, reload_failed, not_found, method_not_allowed,
                       body_timeout, body_too_large, no_eligible_target, overloaded, internal_error,
                       no_trained_target]
  schemas:
    Text: {type: [string, "null"]}
    Number: {type: [number, "null"]}
    Count: {type: [integer, "null"], minimum: 0, maximum: 9007199254740992}
    Millis: {type: [number, "null"], minimum: 0, maximum: 1000000000000}
    Price:
      type: [number, "null"]
      description: USD per million tokens. Absent or negative is unknown, which never wins on cost.
    PriceTier:
      type: object
      description: >-
        The rates of every token of a call with more than aboveTokens of input. A rate that is left
        out stays as it is for shorter prompts.
      required: [aboveTokens]
      properties:
        aboveTokens: {type: integer, minimum: 0, maximum: 9007199254740992}
        inputPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        outputPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        cachedInputPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        cacheWritePricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        cacheWrite1hPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
    Identity:
      type: [object, "null"]
      required: [model]
      properties:
        provider: {type: string, maxLength: 256}
        model: {type: string, minLength: 1, maxLength: 256}
    Target:
      type: object
      description: One provider and model may not be listed with two dialects or two modelRefs.
      required: [model]
      properties:
        provider: {type: string, maxLength: 256}
        model: {type: string, minLength: 1, maxLength: 256}
        dialect: {$ref: "#/components/schemas/Text"}
        modelRef: {$ref: "#/components/schemas/Text"}
        inputPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        outputPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        cachedInputPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        cacheWritePricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        cacheWrite1hPricePerMillionUsd: {$ref: "#/components/schemas/Price"}
        priceTiers:
          type: [array, "null"]
          maxItems: 16
          items: {$ref: "#/components/schemas/PriceTier"}
        inputModalities: {type: [array, "null"], items: {type: string}}
        contextWindow:
          $ref: "#/components/schemas/Count"
          description: Tokens of input and output. A request that needs more never goes here.
        maxOutputTokens:
          $ref: "#/components/schemas/Count"
          description: A request with a higher output cap never goes here.
        toolSupport:
          description: >-
            For each dialect, what the target can do. If any target lists tools, a request with tools
            goes only to those that do.
    Route:
      type: object
      required: [group, targets]
      properties:
        group: {type: string, maxLength: 256}
        targets:
          type: array
          description: The eligible targets, in configured order.
          minItems: 1
          maxItems: 128
          items: {$ref: "#/components/schemas/Target"}
        request:
          type: [object, "null"]
          description: Its system, messages and tools are read when raw has no content.
          properties:
            raw: {description: "The caller's whole Chat, Responses or Messages body."}
        text:
          $ref: "#/components/schemas/Text"
          description: The prompt, read when request has no content.
        context:
          type: [object, "null"]
          properties:
            estimatedTokens: {$ref: "#/components/schemas/Count"}
            imageCount: {$ref: "#/components/schemas/Count"}
            maxTokens: {type: [integer, "null"]}
            conversationKey: {$ref: "#/components/schemas/Text"}
            conversationKeySource:
              $ref: "#/components/schemas/Text"
              description: The key is not used if this is "anonymous". If it is "turn0_hash", a fixed mix draws by the conversation's opening instead.
            claimedWorkload:
              $ref: "#/components/schemas/Text"
              description: The workload that the caller names. It can only raise the protection.
            promptCacheState:
              $ref: "#/components/schemas/Text"
              description: A live prompt cache is "hit", "warm" or "cached".
            cachedInputTokens: {$ref: "#/components/schemas/Count"}
            uncachedInputTokens: {$ref: "#/components/schemas/Count"}
            servedTarget:
              $ref: "#/components/schemas/Identity"
              description: Who answered the conversation's previous call.
            warmTarget:
              $ref: "#/components/schemas/Identity"
              description: Whose prompt cache is warm.
        caller:
          type: [object, "null"]
          properties:
            project: {$ref: "#/components/schemas/Text"}
            environment: {$ref: "#/components/schemas/Text"}
        detail:
          type: [boolean, "null"]
          description: Asks for bundleVersion, estimates, signals and note in the reply.
    Decision:
      type: object
      required: [targetIndex, fallbackIndexes, classLabel, probability]
      properties:
        targetIndex: {type: integer, minimum: 0, maximum: 127}
        fallbackIndexes:
          type: array
          uniqueItems: true
          items: {type: integer, minimum: 0, maximum: 127}
        classLabel: {type: string, pattern: "^lrp:[a-z-]{1,60}$"}
        probability:
          type: number
          minimum: 0
          maximum: 1
          description: The chance with which the target was chosen; below 1 only under exploration.
        recommendedIndex:
          type: [integer, "null"]
          description: Under lrp:shadow and lrp:drift-shadow, what the policy would have chosen.
        bundleVersion: {type: string}
    Estimate:
      type: object
      required: [index, provider, model, quality, out_tokens, est_cost, excluded_reason]
      properties:
        index: {type: integer}
        provider: {type: string}
        model: {type: string}
        quality: {$ref: "#/components/schemas/Number"}
        out_tokens: {$ref: "#/components/schemas/Number"}
        est_cost: {$ref: "#/components/schemas/Number"}
        spread: {$ref: "#/components/schemas/Number"}
        latency_p95_ms: {$ref: "#/components/schemas/Number"}
        excluded_reason: {$ref: "#/components/schemas/Text"}
    Reply:
      allOf:
        - $ref: "#/components/schemas/Decision"
        - properties:
            estimates: {type: array, items: {$ref: "#/components/schemas/Estimate"}}
            signals:
              type: array
              description: Input tokens, user turns, tools, difficulty, novelty and topic.
              items: {type: number}
            note: {type: string}
    Explanation:
      allOf:
        - $ref: "#/components/schemas/Decision"
        - required: [reason, floor, group_floor, project_floor_override, cache_state, targets]
          properties:
            reason: {type: string}
            floor: {type: number}
            group_floor: {type: number}
            project_floor_override: {type: boolean}
            quality_value_usd: {type: number}
            cache_state: {type: string}
            latency_p95_ms_max: {$ref: "#/components/schemas/Number"}
            pinned: {type: boolean}
            may_explore: {type: boolean}
            novelty: {$ref: "#/components/schemas/Number"}
            targets:
              type: array
              items:
                allOf:
                  - $ref: "#/components/schemas/Estimate"
                  - required: [feature_importances]
                    properties:
                      margin_to_floor: {$ref: "#/components/schemas/Number"}
                      net_cost: {$ref: "#/components/schemas/Number"}
                      feature_importances:
                        type: array
                        maxItems: 10
                        items:
                          type: object
                          required: [feature, contribution]
                          properties: {feature: {type: string}, contribution: {type: number}}
    Feedback:
      type: object
      required: [requestId, status]
      properties:
        schemaVersion: {enum: [external_policy.feedback.v1, null]}
        requestId: {type: string, minLength: 1}
        status: {type: integer, minimum: 0, maximum: 999}
        group: {type: [string, "null"], maxLength: 256}
        conversationKey: {$ref: "#/components/schemas/Text"}
        selectedTarget: {$ref: "#/components/schemas/Identity"}
        latencyMs: {$ref: "#/components/schemas/Millis"}
        ttfbMs: {$ref: "#/components/schemas/Millis"}
    Readiness:
      type: object
      required: [ready, uncertainty]
      properties:
        ready: {type: boolean}
        uncertainty: {enum: [ok, unavailable, disabled]}

-- wrk script. Arguments: the token, a file of "PATH BODY" lines, and a mode.
--   plain: send the lines in turn.
--   check: also check that each answer is a valid decision.
--   vary:  also put a new number in place of each "@N@", so that no two requests are alike.
local threads = {}
invalid = 0

function setup(thread)
  table.insert(threads, thread)
end

local function is_decision(body, targets)
  local chosen, rest = body:match('^{"targetIndex":(%d+),"fallbackIndexes":%[([%d,]*)%],"classLabel":"lrp:')
  if not chosen then return false end
  local seen = {}
  for index in (chosen .. "," .. rest):gmatch("%d+") do
    if seen[index] or tonumber(index) >= targets then return false end
    seen[index] = true
  end
  return true
end

function init(args)
  local headers = { ["X-LRP-Auth"] = args[1], ["Content-Type"] = "application/json" }
  local mode, targets, lines, count = args[3], tonumber(args[4]), {}, tonumber(args[5])
  for line in io.lines(args[2]) do
    local path, body = line:match("^(%S+) (.*)$")
    table.insert(lines, { path = path, body = body, ready = wrk.format("POST", path, headers, body) })
  end
  next_request = function()
    count = count + 1
    local line = lines[count % #lines + 1]
    if mode ~= "vary" then return line.ready end
    return wrk.format("POST", line.path, headers, (line.body:gsub("@N@", count)))
  end
  if mode == "check" then
    response = function(status, _, body)
      if status ~= 200 or not is_decision(body, targets) then invalid = invalid + 1 end
    end
  end
end

function request()
  return next_request()
end

function done()
  local total = 0
  for _, thread in ipairs(threads) do total = total + thread:get("invalid") end
  print("Invalid answers: " .. total)
end

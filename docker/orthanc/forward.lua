-- Forwards what Orthanc receives to scopewise, by STOW-RS.

-- List the modalities that scopewise's rules take.
local FORWARDED = { ES = true, GM = true, MG = true, XC = true }
local MOST_TRIES = 100

-- This counts the tries of each job that has yet to succeed.
local tries = {}

function OnStoredInstance(instanceId, tags)
  if FORWARDED[tags["Modality"]] and tags["Manufacturer"] ~= "scopewise" then
    local request = DumpJson({ Resources = { instanceId }, Synchronous = false }, true)
    -- The last argument lets the call reach a plugin's route.
    local job = RestApiPost("/dicom-web/servers/scopewise/stow", request, false)
    tries[ParseJson(job)["ID"]] = 1
  end
end

-- Orthanc 1.10 gives Lua no timer, so failed jobs go again whenever any study becomes stable.
function OnStableStudy()
  for id, count in pairs(tries) do
    local job = RestApiGet("/jobs/" .. id)
    local state = job and ParseJson(job)["State"]
    if state == "Failure" and count < MOST_TRIES then
      RestApiPost("/jobs/" .. id .. "/resubmit", "")
      tries[id] = count + 1
    elseif state ~= "Pending" and state ~= "Running" then
      tries[id] = nil
    end
  end
end
